package accesslog

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/go-faster/jx"
)

// parseCommon reads the common and combined formats, with the usual additions
// before them (a virtual host) and after them (see parseExtras).
func (f *fields) parseCommon(line []byte) error {
	end := bytes.Index(line, []byte(`] "`))
	start := bytes.LastIndexByte(line[:max(end, 0)], '[')
	if start < 0 {
		return errors.New(`it has no [time] "request"`)
	}
	if err := f.setTime(line[start+1 : end]); err != nil {
		return err
	}
	f.parseWho(line[:start])
	request, rest := cutQuoted(line[end+2:])
	code, rest := cutWord(rest)
	sent, rest := cutWord(rest)
	if err := cmp.Or(f.set(requestLine, request), f.set(status, code), f.set(size, sent)); err != nil {
		return err
	}
	// A line that is cut short here still says what happened.
	for _, which := range [...]field{referer, userAgent} {
		if len(rest) > 0 && rest[0] == '"' {
			var value []byte
			value, rest = cutQuoted(rest)
			_ = f.set(which, value) // any text is valid
		}
	}
	return f.parseExtras(rest)
}

// parseWho reads "client ident user", perhaps after a virtual host.
func (f *fields) parseWho(who []byte) {
	first, rest := cutWord(who)
	second, _ := cutWord(rest)
	if f.Client = first; len(second) > 1 && !bytes.HasSuffix(first, []byte(",")) && isAddress(second) {
		f.Host, f.Client = first, second
	}
	f.Client = bytes.TrimSuffix(f.Client, []byte(","))
}

func isAddress(text []byte) bool {
	_, err := netip.ParseAddr(string(text))
	return err == nil
}

// parseExtras takes only what names itself. A bare number could be any time in any unit, so it is left alone.
func (f *fields) parseExtras(rest []byte) error {
	// ingress-nginx: request_length request_time [name] [alternative] addresses lengths times statuses id
	length, after := cutWord(rest)
	if _, isLength := whole(length); isLength && len(after) > 0 {
		if took, after := cutWord(after); bytes.HasPrefix(after, []byte("[")) {
			address, _ := cutWord(bytes.TrimLeft(after[bytes.LastIndex(after, []byte("] "))+1:], " "))
			if err := cmp.Or(f.set(seconds, took), f.set(upstream, bytes.TrimSuffix(address, []byte(",")))); err != nil {
				return err
			}
			if last := after[bytes.LastIndexByte(after, ' ')+1:]; len(last) == 32 {
				f.RequestID = last
			}
		}
	}
	for len(rest) > 0 {
		var word []byte
		if rest[0] == '"' {
			word, rest = cutQuoted(rest)
		} else {
			word, rest = cutWord(rest)
			if key, value, named := bytes.Cut(word, []byte("=")); named {
				word = bytes.Trim(value, `"`)
				// The line's own request and status stand, whatever follows them.
				if which := fieldOfKey(key); which >= upstream && which != endTime {
					_ = f.set(which, word) // an extra that makes no sense costs the line nothing
				}
			}
		}
		if isTraceParent(word) {
			f.setIDs(word[3:35], word[36:52])
		}
	}
	return nil
}

func cutWord(text []byte) (word, rest []byte) {
	word, rest, _ = bytes.Cut(text, []byte(" "))
	return word, rest
}

// cutQuoted takes text that starts with a quote. Without a closing one, all of it is the value.
func cutQuoted(text []byte) (value, rest []byte) {
	text = text[1:]
	end := indexUnescaped(text, []byte(`" `))
	if end < 0 {
		return unescape(bytes.TrimSuffix(text, []byte(`"`))), nil
	}
	return unescape(text[:end]), text[end+2:]
}

// parseJSON reads an object whose keys have the usual names.
func (f *fields) parseJSON(d *jx.Decoder, line []byte) error {
	var invalid error
	var read func(d *jx.Decoder, key []byte) error
	nested := false
	read = func(d *jx.Decoder, key []byte) (err error) {
		var value []byte
		switch which := fieldOfKey(key); {
		case d.Next() == jx.Object && !nested && (string(key) == "request" || string(key) == "response" || string(key) == "http" || string(key) == "httpRequest"):
			nested = true
			err, nested = d.ObjBytes(read), false
			return err
		case which == ignored || d.Next() != jx.String && d.Next() != jx.Number:
			return d.Skip()
		default:
			if d.Next() == jx.String {
				value, err = d.StrBytes()
			} else {
				value, err = d.Raw()
			}
			// In some logs "request" is only the path, and "host" is the client.
			if which == requestLine && bytes.HasPrefix(value, []byte("/")) {
				which = target
			}
			if unfit := f.set(which, bytes.TrimSpace(value)); which != size {
				invalid = cmp.Or(invalid, unfit)
			}
			return err
		}
	}
	d.ResetBytes(line)
	if err := d.ObjBytes(read); err != nil {
		return fmt.Errorf("it is not JSON: %w", err)
	}
	if d.Next() != jx.Invalid {
		return errors.New("more JSON follows its object")
	}
	if f.Client == nil && isAddress(f.Host) {
		f.Client, f.Host = f.Host, nil
	}
	return invalid
}

// fieldOfKey knows the names that people give to fields, whatever their case and punctuation.
// A name such as "duration" does not say its unit, and so is not among them.
func fieldOfKey(key []byte) field {
	var buffer [32]byte
	name := buffer[:0]
	for _, c := range key[:min(len(key), len(buffer))] {
		if !strings.ContainsRune("_-.@", rune(c)) {
			name = append(name, c|0x20)
		}
	}
	switch string(name) {
	case "remoteaddr", "remoteip", "clientip", "client", "remotehost", "clientaddress", "ip":
		return client
	case "host", "httphost", "vhost", "servername":
		return host
	case "request", "req", "requestline":
		return requestLine
	case "method", "requestmethod", "httpmethod", "verb":
		return method
	case "requesturi", "url", "requesturl":
		return target
	case "uri", "path", "requestpath":
		return plainPath
	case "query", "args", "querystring", "requestquery":
		return query
	case "status", "statuscode", "httpstatus", "responsestatus", "responsecode":
		return status
	case "bodybytessent", "bodybytes", "bytessent", "bytes", "size", "responsesize":
		return size
	case "httpuseragent", "useragent", "ua", "agent":
		return userAgent
	case "httpreferer", "httpreferrer", "referer", "referrer":
		return referer
	case "upstreamaddr", "upstream":
		return upstream
	case "requestid", "reqid", "httpxrequestid":
		return requestID
	case "traceparent", "httptraceparent":
		return traceParent
	case "tracestate", "httptracestate":
		return traceState
	case "traceid", "oteltraceid", "opentelemetrytraceid", "httpxb3traceid":
		return traceID
	case "spanid", "otelspanid", "opentelemetryspanid", "httpxb3spanid":
		return spanID
	case "time", "timestamp", "timelocal", "timeiso8601", "msec", "ts", "datetime":
		return endTime
	case "requesttime", "reqtime", "rt", "durationseconds", "durationsec":
		return seconds
	case "requesttimems", "durationms", "latencyms", "responsetimems", "elapsedms":
		return milliseconds
	case "requesttimeus", "durationus", "durationusec", "responsetimeus":
		return microseconds
	}
	return ignored
}
