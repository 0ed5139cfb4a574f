package accesslog

import (
	"bytes"
	"errors"
	"fmt"
	"html"
	"regexp"
	"slices"
	"strings"
)

// Format says how lines are laid out. The zero value recognises the usual formats line by line.
type Format struct {
	prefix []byte
	parts  []part
}

// part is a field and the fixed text that follows it.
type part struct {
	field field
	until []byte
	// list marks nginx's upstream variables, which hold "a, b" or "a : b" after a second try.
	list bool
	// spaces is how many the value itself has, as in a time with its zone.
	spaces int
}

var (
	nginxDirective  = regexp.MustCompile(`(?s)^log_format\s+\S+\s+(?:escape=\w+\s+)?(.*?);?$`)
	nginxString     = regexp.MustCompile(`(?s)'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"`)
	apacheDirective = regexp.MustCompile(`(?is)^(?:LogFormat|CustomLog\s+\S+)\s+"(.*)"[^"]*$`)
	tomcatAttribute = regexp.MustCompile(`\bpattern\s*=\s*(?:"([^"]*)"|'([^']*)')`)
	configEscapes   = strings.NewReplacer(`\"`, `"`, `\'`, `'`, `\\`, `\`, `\t`, "\t", "\\\n", "")

	nginxVariable   = regexp.MustCompile(`\$(?:\{(\w+)\}|(\w+))`)
	apacheDirection = regexp.MustCompile(`%%|%[<>]?(?:!?\d[\d,]*)?(?:\{([^}]*)\})?[<>]?(\^t[io]|[a-zA-Z])`)
)

// ParseFormat takes nginx's log_format, Apache's LogFormat or Tomcat's pattern, with or without the directive around it.
func ParseFormat(text string) (Format, error) {
	text = withoutDirective(strings.TrimSpace(text))
	if slices.Contains([]string{"", "auto", "common", "combined", "json", "ingress-nginx"}, text) {
		return Format{}, nil
	}
	placeholder, describe := apacheDirection, apachePart
	if nginxVariable.MatchString(text) {
		placeholder, describe = nginxVariable, nginxPart
	}
	var f Format
	literal, from := &f.prefix, 0
	for _, at := range placeholder.FindAllStringIndex(text, -1) {
		*literal, from = append(*literal, text[from:at[0]]...), at[1]
		names := placeholder.FindStringSubmatch(text[at[0]:at[1]])
		if names[0] == "%%" {
			*literal = append(*literal, '%')
			continue
		}
		next := describe(names[1], names[2])
		if n := len(f.parts); n > 0 && len(*literal) == 0 {
			// Nothing tells two neighbours apart, but a path and its query are one target.
			if last := &f.parts[n-1]; last.field == plainPath && (next.field == query || next.field == ignored) || last.field == target {
				last.field = target
			} else {
				last.field = ignored
			}
			continue
		}
		f.parts = append(f.parts, next)
		literal = &f.parts[len(f.parts)-1].until
	}
	*literal = append(*literal, text[from:]...)
	switch {
	case len(f.parts) == 0:
		return f, fmt.Errorf("the format %.60q is neither common, combined, json nor ingress-nginx, and has no $variable or %%directive; in a shell, put it in single quotes", text)
	case !f.has(status):
		return f, errors.New("the format has no status ($status or %>s)")
	case !f.has(requestLine, target, plainPath):
		return f, errors.New("the format has no request ($request, $request_uri, %r or %U)")
	}
	return f, nil
}

func (f Format) has(wanted ...field) bool {
	return slices.ContainsFunc(f.parts, func(p part) bool { return slices.Contains(wanted, p.field) })
}

func withoutDirective(text string) string {
	if found := nginxDirective.FindStringSubmatch(text); found != nil {
		text = found[1]
	} else if found := apacheDirective.FindStringSubmatch(text); found != nil {
		return configEscapes.Replace(found[1])
	} else if found := tomcatAttribute.FindStringSubmatch(text); found != nil {
		return html.UnescapeString(found[1] + found[2])
	} else if !strings.HasPrefix(text, "'") {
		return strings.ReplaceAll(configEscapes.Replace(text), "&quot;", `"`)
	}
	var joined strings.Builder
	for _, piece := range nginxString.FindAllStringSubmatch(text, -1) {
		joined.WriteString(configEscapes.Replace(piece[1] + piece[2]))
	}
	return joined.String()
}

func nginxPart(braced, bare string) part {
	name := braced + bare
	p := part{field: fieldOfKey([]byte(name)), list: strings.HasPrefix(name, "upstream_") || strings.HasSuffix(name, "x_forwarded_for")}
	if name == "time_local" {
		p.spaces = 1
	}
	return p
}

func apachePart(argument, letter string) part {
	switch letter {
	case "i":
		return part{field: fieldOfKey([]byte("http_" + argument)), list: strings.EqualFold(argument, "X-Forwarded-For")}
	case "r", "e", "n": // with an argument, Tomcat's request attributes and Apache's variables and notes
		if which := fieldOfKey([]byte(argument)); which == traceID || which == spanID {
			return part{field: which}
		} else if argument == "" && letter == "r" {
			return part{field: requestLine}
		}
	case "t":
		layout, atEnd := strings.CutPrefix(strings.TrimPrefix(argument, "begin:"), "end:")
		p := part{field: startTime, spaces: strings.Count(layout, " ")}
		if layout == "" {
			p.spaces = 1
		} else if strings.HasSuffix(layout, "_frac") || layout == "%z" {
			return part{}
		}
		if atEnd {
			p.field = endTime
		}
		return p
	case "T":
		return part{field: map[string]field{"": seconds, "s": seconds, "fracsec": seconds, "ms": milliseconds, "us": microseconds, "ns": nanoseconds}[argument]}
	}
	return part{field: map[string]field{
		"h": client, "a": client, "v": host, "V": host, "m": method, "U": plainPath, "q": query, "s": status, "b": size, "B": size, "O": size, "D": microseconds,
	}[letter]}
}

// parse reads a line in a format that the user gave. Text after its last field is left alone.
func (f *fields) parse(format Format, line []byte) error {
	rest, ok := bytes.CutPrefix(line, format.prefix)
	if !ok {
		return fmt.Errorf("it does not start with %q", format.prefix)
	}
	for _, p := range format.parts {
		end := p.end(rest)
		if end < 0 {
			return fmt.Errorf("%q does not follow at %.30q", p.until, rest)
		}
		// Of two request times, such as %T and %D, the finer one stands.
		if p.field != seconds || !f.Timed {
			if err := f.set(p.field, unescape(rest[:end])); err != nil {
				return err
			}
		}
		rest = rest[end+len(p.until):]
	}
	return nil
}

func (p part) end(text []byte) int {
	until, from := p.until, 0
	if len(until) == 0 {
		if p.field == requestLine || p.field == userAgent {
			return len(text)
		}
		until = []byte(" ")
	}
	if until[0] == ' ' {
		for range p.spaces {
			from += bytes.IndexByte(text[from:], ' ') + 1
		}
		if version := bytes.Index(text, []byte(" HTTP/")); p.field == requestLine && version >= 0 {
			from = version + 1
		}
	}
	for {
		at := indexUnescaped(text[from:], until)
		switch at += from; {
		case at < from && len(p.until) == 0:
			return len(text)
		case at < from:
			return -1
		case p.list && until[0] == ' ' && at > 0 && text[at-1] == ',':
			from = at + 1
		case p.list && bytes.HasPrefix(text[at:], []byte(" : ")):
			from = at + len(" : ")
		default:
			return at
		}
	}
}
