package steer

import (
	"hash/fnv"
	"strconv"
	"strings"

	"github.com/vagus/vagus/sdk/degrade"
	"github.com/vagus/vagus/sdk/guard"
)

// MarkKey is the member of tracestate that holds a Mark.
const MarkKey = "vagus"

// ID stands for a name in a Mark. It fits a JSON number, and is never zero.
type ID uint64

// IDOf returns the ID of a service's route, or with no route of the service.
func IDOf(service, route string) ID {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(service + "\x00" + route)) // a hash takes every write
	sum := hash.Sum64()
	return ID((sum^sum>>48)&(1<<48-1) | 1)
}

// Mark is what travels with a request from service to service.
type Mark struct {
	Entry      ID
	Via        ID // see Flow.Via
	Priority   guard.Priority
	Privileged bool
	Pressure   degrade.Level
}

// String returns the value for tracestate, as in "e:9f3a01;p:1", or "" for the zero Mark.
func (m Mark) String() string {
	var fields []string
	add := func(key string, value int64) {
		if value != 0 {
			fields = append(fields, key+":"+strconv.FormatInt(value, 16))
		}
	}
	if m.Priority == guard.LoadTest {
		add("lt", 1)
	} else {
		add("p", int64(m.Priority))
	}
	add("e", int64(m.Entry))
	add("v", int64(m.Via))
	add("l", int64(m.Pressure))
	if m.Privileged {
		add("t", 1)
	}
	return strings.Join(fields, ";")
}

// ParseMark reads a value from tracestate, and skips whatever it does not understand.
func ParseMark(text string) (m Mark) {
	for field := range strings.SplitSeq(text, ";") {
		key, digits, _ := strings.Cut(field, ":")
		if digits == "" {
			continue
		}
		value, err := strconv.ParseInt(digits, 16, 49)
		switch {
		case err != nil:
		case key == "lt" && digits == "1":
			m.Priority = guard.LoadTest
		case key == "p" && m.Priority != guard.LoadTest && value >= int64(guard.Batch) && value <= int64(guard.Critical):
			m.Priority = guard.Priority(value)
		case value < 0:
		case key == "e":
			m.Entry = ID(value)
		case key == "v":
			m.Via = ID(value)
		case key == "l" && value <= int64(degrade.Shedding):
			m.Pressure = degrade.Level(value)
		case key == "t":
			m.Privileged = value == 1
		}
	}
	return m
}
