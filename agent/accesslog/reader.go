package accesslog

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/go-faster/jx"
)

// MaxLineBytes is the longest line. Servers refuse far shorter requests.
const MaxLineBytes = 256 << 10

// Counts totals the lines that are not empty.
type Counts struct {
	Lines        int64 `json:"lines"`
	Unparsed     int64 `json:"unparsed"`
	Responses5xx int64 `json:"responses_5xx"`
}

// MostlyUnparsed reports whether the format is probably the wrong one.
func (c Counts) MostlyUnparsed() bool { return 2*c.Unparsed > c.Lines }

// FormatAdvice says what to do when most lines fail. The verb is for the flag or setting.
const FormatAdvice = "most lines are not in the expected format; set %s to the server's own format line: " +
	"log_format from nginx, LogFormat from Apache, or the pattern of Tomcat's AccessLogValve"

// Reader parses the lines of one file. It is not safe for concurrent use.
type Reader struct {
	Format Format
	// NeedTime makes a line without a time a fault, for a file that was not written just now.
	NeedTime bool
	// Entry is called for each request, and Fault for each line that cannot be parsed.
	Entry func(*Entry)
	Fault func(line int64, cause error)
	// Line is the number of the last line that was given.
	Line int64
	Counts

	fields  fields
	json    jx.Decoder
	partial [2][]byte // of a container's stdout and stderr
}

// ReadAll reads to the end of a file.
func (r *Reader) ReadAll(file io.Reader, stopped func() bool) error {
	in := bufio.NewReaderSize(file, MaxLineBytes+2)
	for !stopped() {
		line, err := in.ReadSlice('\n')
		if len(line) > 0 {
			r.Read(line)
		}
		for errors.Is(err, bufio.ErrBufferFull) {
			_, err = in.ReadSlice('\n')
		}
		if err != nil {
			if r.Flush(); errors.Is(err, io.EOF) {
				return nil
			}
			return err
		}
	}
	return nil
}

// Read takes one line, with or without its ending, and may overwrite it.
func (r *Reader) Read(line []byte) {
	line = trim(line)
	if len(line) > MaxLineBytes {
		r.readLine(line) // as one fault: its end may be missing
		return
	}
	// Servers escape a carriage return, so one that is there ends a line.
	for text := range bytes.SplitSeq(line, []byte("\r")) {
		r.readLine(text)
	}
}

func (r *Reader) readLine(line []byte) {
	r.Line++
	wrapped, ok := unwrap(&r.json, line)
	if !ok {
		r.parse(line, nil)
		return
	}
	held := &r.partial[wrapped.stream]
	if wrapped.partial || len(*held) > 0 {
		if len(*held) <= MaxLineBytes {
			*held = append(*held, wrapped.text...)
		}
		if wrapped.partial {
			return
		}
		wrapped.text, *held = *held, (*held)[:0]
	}
	r.parse(trim(wrapped.text), wrapped.time)
}

// Flush parses what a container began and has not finished.
func (r *Reader) Flush() {
	for stream, held := range r.partial {
		r.parse(trim(held), nil)
		r.partial[stream] = held[:0]
	}
}

// trim also takes the zeros that lie before a line when a file was truncated under a writer that does not append.
func trim(line []byte) []byte {
	line = bytes.TrimRight(line, "\r\n")
	if len(line) > 0 && (line[0] == 0 || line[0] == 0xef) {
		line = bytes.TrimPrefix(bytes.TrimLeft(line, "\x00"), []byte("\ufeff"))
	}
	return line
}

func (r *Reader) parse(line, received []byte) {
	if line = bytes.Trim(line, " "); len(bytes.TrimSpace(line)) == 0 {
		return
	}
	r.Lines++
	f := &r.fields
	f.reset()
	var err error
	switch {
	case len(line) > MaxLineBytes:
		err = fmt.Errorf("it is longer than %d KiB", MaxLineBytes>>10)
	case r.Format.parts != nil:
		err = f.parse(r.Format, line)
	case line[0] == '{':
		err = f.parseJSON(&r.json, line)
	default:
		err = f.parseCommon(line)
	}
	if err == nil {
		err = f.check()
	}
	if err == nil && r.NeedTime && f.Time.IsZero() && received == nil {
		err = errors.New("it has no time")
	}
	if err != nil {
		r.Unparsed++
		r.Fault(r.Line, err)
		return
	}
	// The container's clock says when the request ended to better than a second, unless the server buffers its log.
	if received != nil {
		if at, err := time.Parse(time.RFC3339, string(received)); err == nil && (f.Time.IsZero() || !f.AtStart && f.Time.Equal(at.Truncate(time.Second))) {
			f.Time, f.AtStart = at, false
		}
	}
	if f.Status/100 == 5 {
		r.Responses5xx++
	}
	r.Entry(&f.Entry)
}

// envelope is a line as a container's runtime stores it.
type envelope struct {
	text, time []byte
	stream     int
	partial    bool
}

func unwrap(d *jx.Decoder, line []byte) (e envelope, ok bool) {
	var stream []byte
	if bytes.HasPrefix(line, []byte(`{"log":`)) { // Docker
		d.ResetBytes(line)
		err := d.ObjBytes(func(d *jx.Decoder, key []byte) (err error) {
			switch string(key) {
			case "log":
				e.text, err = d.StrBytes()
			case "stream":
				stream, err = d.StrBytes()
			case "time":
				e.time, err = d.StrBytes()
			default:
				err = d.Skip()
			}
			return err
		})
		e.partial, ok = !bytes.HasSuffix(e.text, []byte("\n")), err == nil
	} else if len(line) > len("2006-01-02T") && line[4] == '-' && line[10] == 'T' { // CRI: time, stream, flags, text
		var flags, rest []byte
		e.time, rest = cutWord(line)
		stream, rest = cutWord(rest)
		flags, e.text = cutWord(rest)
		e.partial, ok = bytes.HasPrefix(flags, []byte("P")), true
	}
	if string(stream) == "stderr" {
		e.stream = 1
	}
	return e, ok && (e.stream == 1 || string(stream) == "stdout")
}

// Unfinished reports whether a line is a piece of a container's line that another piece follows.
func Unfinished(line []byte) bool {
	wrapped, ok := unwrap(new(jx.Decoder), trim(line))
	return ok && wrapped.partial
}

// Recognizes reports whether the start of a file has a line in one of the usual formats.
func Recognizes(head []byte) (found bool) {
	r := Reader{Entry: func(*Entry) { found = true }, Fault: func(int64, error) {}}
	_ = r.ReadAll(bytes.NewReader(head), func() bool { return found }) // bytes always read
	return found
}
