//go:build !unix

package sdk

import "time"

func cpuTime() (used time.Duration, known bool) { return 0, false }
