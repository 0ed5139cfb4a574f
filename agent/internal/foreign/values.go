package foreign

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/go-faster/jx"
	"github.com/zeebo/xxh3"
)

// RepairID fills id from its text. Hex that lost leading zeros gets them back,
// a UUID loses its dashes, and anything else is hashed, so that equal texts give
// equal ids and references still hold. Empty text gives the all-zero id.
func RepairID(id, text []byte) {
	clear(id)
	digits := text
	if len(text) == 36 {
		digits = bytes.ReplaceAll(text, []byte("-"), nil)
	}
	if len(digits) <= 2*len(id) {
		padded := [32]byte([]byte("00000000000000000000000000000000"))
		copy(padded[len(padded)-len(digits):], digits)
		if _, err := hex.Decode(id, padded[len(padded)-2*len(id):]); err == nil {
			return
		}
	}
	hash := xxh3.Hash128(text).Bytes()
	copy(id, hash[:])
}

// ReadID reads a JSON string or null into id, through RepairID.
func ReadID(d *jx.Decoder, id []byte) error {
	if d.Next() == jx.Null {
		return d.Null()
	}
	text, err := Numeral(d)
	RepairID(id, text)
	return err
}

// Numeral reads a JSON number or string, and returns its text.
func Numeral(d *jx.Decoder) ([]byte, error) {
	switch found := d.Next(); found {
	case jx.String:
		return d.StrBytes()
	case jx.Number:
		raw, err := d.Raw()
		return bytes.TrimSpace(raw), err
	case jx.Invalid:
		return nil, errors.Join(errors.New("expected a number or a string"), d.Skip())
	default:
		return nil, fmt.Errorf("expected a number or a string, not %s", found)
	}
}

// Uint parses a whole number, also one that JavaScript wrote as 1.7e18 or 3.0.
func Uint(s []byte) (uint64, error) {
	if v, err := strconv.ParseUint(string(s), 10, 64); err == nil {
		return v, nil
	}
	if v, err := strconv.ParseFloat(string(s), 64); err == nil && v == math.Trunc(v) && v >= 0 && v < 1<<64 {
		return uint64(v), nil
	}
	return 0, fmt.Errorf("%.40q is not a whole number from 0 to 2^64", s)
}

// Int is Uint for signed numbers.
func Int(s []byte) (int64, error) {
	if v, err := strconv.ParseInt(string(s), 10, 64); err == nil {
		return v, nil
	}
	if v, err := strconv.ParseFloat(string(s), 64); err == nil && v == math.Trunc(v) && math.Abs(v) < 1<<63 {
		return int64(v), nil
	}
	return 0, fmt.Errorf("%.40q is not a whole number of 64 bits", s)
}

// ReadMicros reads a count of microseconds, and returns nanoseconds.
func ReadMicros(d *jx.Decoder) (int64, error) {
	s, err := Numeral(d)
	if err != nil {
		return 0, err
	}
	// A float holds today's microseconds exactly, and some tracers send fractions.
	v, err := strconv.ParseFloat(string(s), 64)
	if err != nil || !(math.Abs(v) < math.MaxInt64/1000-2) {
		return 0, fmt.Errorf("%.40q is not a count of microseconds", s)
	}
	whole, fraction := math.Modf(v)
	return int64(whole)*1000 + int64(math.Round(fraction*1000)), nil
}

// Base64 decodes either alphabet, padded or not, as protobuf's JSON allows.
func Base64(s []byte) ([]byte, error) {
	encoding := base64.RawStdEncoding
	if bytes.ContainsAny(s, "-_") {
		encoding = base64.RawURLEncoding
	}
	decoded, err := encoding.AppendDecode(nil, bytes.TrimRight(s, "="))
	if err != nil {
		return nil, fmt.Errorf("%.40q is not base64", s)
	}
	return decoded, nil
}

// Object calls member for each key of a JSON object whose value is not null.
// An error is marked with the key.
func Object(d *jx.Decoder, member func(key []byte) error) error {
	keys, err := d.ObjIter()
	if err != nil {
		return fmt.Errorf("expected an object: %w", err)
	}
	for keys.Next() {
		if d.Next() == jx.Null {
			err = d.Null()
		} else {
			err = member(keys.Key())
		}
		if err != nil {
			return At(string(keys.Key()), err)
		}
	}
	return keys.Err()
}

// Array calls element for each element of a JSON array. An error is marked with
// the index.
func Array(d *jx.Decoder, element func() error) error {
	items, err := d.ArrIter()
	if err != nil {
		return fmt.Errorf("expected an array: %w", err)
	}
	for i := 0; items.Next(); i++ {
		if err := element(); err != nil {
			return AtIndex(i, err)
		}
	}
	return items.Err()
}

// placed is an error with a path such as spans[3].name.
type placed struct {
	path  string
	cause error
}

func (p *placed) Error() string {
	const longest = 160
	path := p.path
	if len(path) > longest {
		path = path[:longest] + "…"
	}
	return path + ": " + p.cause.Error()
}

func (p *placed) Unwrap() error { return p.cause }

// At puts a key in front of an error's path.
func At(key string, err error) error {
	inner, ok := err.(*placed) //nolint:errorlint // A path under other words starts afresh.
	switch {
	case !ok:
		return &placed{key, err}
	case strings.HasPrefix(inner.path, "["):
		return &placed{key + inner.path, inner.cause}
	default:
		return &placed{key + "." + inner.path, inner.cause}
	}
}

// AtIndex puts an array index in front of an error's path.
func AtIndex(i int, err error) error { return At("["+strconv.Itoa(i)+"]", err) }
