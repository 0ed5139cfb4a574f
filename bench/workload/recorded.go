package workload

import (
	"bufio"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"time"

	"github.com/vagus/vagus/internal/otlp"
)

// Recorded repeats the requests of a gzipped, length-prefixed file until they
// hold at least this many spans. Each pass has fresh ids and follows the one
// before in time, and the last ends at end.
func Recorded(path string, seed uint64, spans int, end time.Time) ([][]byte, error) {
	recorded, err := readPrefixed(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	truth, err := Survey(recorded)
	if err != nil || truth.Spans == 0 {
		return nil, errors.Join(fmt.Errorf("%s holds no readable spans", path), err)
	}
	random := rand.New(rand.NewPCG(seed, 2))
	var requests [][]byte
	var decoder otlp.Decoder
	for pass := (spans - 1) / truth.Spans; pass >= 0; pass-- {
		shift := uint64(end.Sub(truth.Last) - time.Duration(pass)*truth.Last.Sub(truth.First))
		salt := random.Uint64()
		for _, request := range recorded {
			var encoder otlp.Encoder
			if err := decoder.Walk(request, func(s *otlp.Span) error {
				renew(s, salt, shift)
				encoder.Add(s)
				return nil
			}); err != nil {
				return nil, err
			}
			requests = append(requests, encoder.Take())
		}
	}
	return requests, nil
}

func renew(s *otlp.Span, salt, shift uint64) {
	// An odd multiplier keeps different ids different, and zero zero.
	spanID := func(id otlp.SpanID) otlp.SpanID { return id * otlp.SpanID(salt|1) }
	traceID := func(id otlp.TraceID) otlp.TraceID {
		for _, half := range [][]byte{id[:8], id[8:]} {
			binary.BigEndian.PutUint64(half, binary.BigEndian.Uint64(half)*(salt|1))
		}
		return id
	}
	s.Raw, s.TraceID, s.ID, s.ParentID = nil, traceID(s.TraceID), spanID(s.ID), spanID(s.ParentID)
	s.Start, s.End = s.Start+shift, s.End+shift
	for i, encoded := range s.Events {
		event := otlp.ParseEvent(encoded)
		event.Time += shift
		s.Events[i] = event.Encode()
	}
	for i, encoded := range s.Links {
		link := otlp.ParseLink(encoded)
		link.TraceID, link.SpanID = traceID(link.TraceID), spanID(link.SpanID)
		s.Links[i] = link.Encode()
	}
}

func readPrefixed(path string) (requests [][]byte, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	in, err := gzip.NewReader(file)
	if err != nil {
		return nil, err
	}
	for {
		var size uint32
		if err := binary.Read(in, binary.BigEndian, &size); errors.Is(err, io.EOF) {
			return requests, nil
		} else if err != nil {
			return nil, err
		}
		request := make([]byte, size)
		if _, err := io.ReadFull(in, request); err != nil {
			return nil, err
		}
		requests = append(requests, request)
	}
}

// Write saves requests as a length-prefixed file, which `vagus import` reads.
func Write(path string, requests [][]byte) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(file)
	for _, request := range requests {
		// The writer keeps its first error for Flush.
		_, _ = out.Write(binary.BigEndian.AppendUint32(nil, uint32(len(request))))
		_, _ = out.Write(request)
	}
	return errors.Join(out.Flush(), file.Close())
}
