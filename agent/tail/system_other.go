//go:build !unix

package tail

import (
	"io/fs"

	"github.com/zeebo/xxh3"
)

// inodeOf has only the name to go by, so a file that was renamed is found by its content.
func inodeOf(info fs.FileInfo) uint64 { return xxh3.HashString(info.Name()) }

func syncDir(string) error { return nil }
