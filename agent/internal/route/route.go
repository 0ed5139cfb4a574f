// Package route folds paths into routes, so that /users/7 and /users/8 are one operation.
//
// A route depends on the path alone and on nothing learned, so every host, and
// every second reading of a line, gives the same one.
package route

import (
	"bytes"
	"fmt"
	"strings"
)

// maxDepth is how many segments a folded route keeps.
const maxDepth = 6

// Folder is safe for concurrent use. The zero value has no patterns.
type Folder struct{ patterns []string }

// NewFolder takes patterns such as /users/{name}/posts or /docs/*, of which the first that fits is the route.
func NewFolder(patterns []string) (Folder, error) {
	for _, pattern := range patterns {
		if !strings.HasPrefix(pattern, "/") || strings.Contains(strings.TrimSuffix(pattern, "/*"), "*") {
			return Folder{}, fmt.Errorf("the route %q must start with / and may have * only as its last segment, as in /users/{name} or /docs/*", pattern)
		}
	}
	return Folder{patterns}, nil
}

// Append appends the route of a path that starts with a slash and has no query.
func (f Folder) Append(b, path []byte) []byte {
	if at := bytes.IndexByte(path, ';'); at > 0 { // as in ;jsessionid=
		path = path[:at]
	}
	for _, pattern := range f.patterns {
		if fits(pattern, path) {
			return append(b, pattern...)
		}
	}
	if extension := assetExtension(path); extension != nil {
		if top, _, nested := bytes.Cut(path[1:], []byte("/")); nested {
			b = appendSegment(append(b, '/'), top)
		}
		return append(append(b, "/*"...), extension...)
	}
	for depth, rest, more := 0, path[1:], true; more; depth++ {
		if depth == maxDepth {
			return append(b, "/*"...)
		}
		var segment []byte
		segment, rest, more = bytes.Cut(rest, []byte("/"))
		b = appendSegment(append(b, '/'), segment)
	}
	return b
}

func fits(pattern string, path []byte) bool {
	pattern, path = strings.TrimSuffix(pattern, "/"), bytes.TrimSuffix(path, []byte("/"))
	for wanted, given := true, true; wanted || given; {
		if !wanted || !given {
			return wanted && pattern == "*"
		}
		var want string
		var segment []byte
		want, pattern, wanted = strings.Cut(pattern, "/")
		segment, path, given = bytes.Cut(path, []byte("/"))
		if want == "*" {
			return true
		}
		if isName := strings.HasPrefix(want, "{") || strings.HasPrefix(want, ":"); want != string(segment) && (!isName || len(segment) == 0) {
			return false
		}
	}
	return true
}

// assetExtension returns the extension, with its dot, of a static file.
func assetExtension(path []byte) []byte {
	dot := bytes.LastIndexByte(path, '.')
	if dot < 0 || len(path)-dot > len(".woff2") {
		return nil
	}
	switch strings.ToLower(string(path[dot+1:])) {
	case "css", "js", "mjs", "map", "wasm", "png", "jpg", "jpeg", "gif", "svg", "webp", "avif", "ico",
		"woff", "woff2", "ttf", "otf", "eot", "mp3", "mp4", "webm", "pdf", "zip", "gz", "tgz", "jar", "deb", "rpm":
		return path[dot:]
	}
	return nil
}

func appendSegment(b, segment []byte) []byte {
	var digits, hexLetters, dashes, foreign int
	stem := segment
	if dot := bytes.LastIndexByte(segment, '.'); dot > 0 && len(segment)-dot <= len(".html") && segment[len(segment)-1] > '9' && segment[dot+1] > '9' {
		stem = segment[:dot] // so that 7.json is {id}.json
	}
	for _, c := range stem {
		switch {
		case '0' <= c && c <= '9':
			digits++
		case 'a' <= c|0x20 && c|0x20 <= 'f':
			hexLetters++
		case c == '-':
			dashes++
		case c == '@' || c == '%' || c == '+' || c == '=' || c >= 0x80:
			foreign++
		}
	}
	switch size := len(stem); {
	case bytes.IndexByte(segment, '@') >= 0:
		return append(b, "{name}"...)
	case digits > 0 && digits+dashes == size, // a number or a date
		digits > 0 && digits+hexLetters+dashes == size && size >= 7, // a hash or a UUID
		digits >= 4, digits >= 2 && size >= 12 && dashes == 0, size > 40 && dashes < 3:
		b = append(b, "{id}"...)
	case foreign > 0, dashes >= 3, dashes > 0 && bytes.HasPrefix(segment[size:], []byte(".htm")): // what someone typed, or a title
		b = append(b, "{name}"...)
	default:
		b = append(b, stem...)
	}
	return append(b, segment[len(stem):]...)
}
