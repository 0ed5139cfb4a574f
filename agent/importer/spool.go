package importer

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
)

// spoolMemory is how much a spool holds before it turns to a temporary file.
const spoolMemory = 8 << 20

// spool is a list of labelled records of any total size. The zero value is empty.
type spool struct {
	memory []byte
	file   *os.File
	onDisk int64
}

func (s *spool) add(label int, record []byte) error {
	s.memory = binary.AppendUvarint(s.memory, uint64(label))
	s.memory = append(binary.AppendUvarint(s.memory, uint64(len(record))), record...)
	if len(s.memory) < spoolMemory {
		return nil
	}
	if s.file == nil {
		file, err := os.CreateTemp("", "vagus-import-")
		if err != nil {
			return fmt.Errorf("a file this large needs temporary space; set TMPDIR: %w", err)
		}
		s.file = file
		_ = os.Remove(file.Name()) // where open files cannot be removed, close does it
	}
	if _, err := s.file.WriteAt(s.memory, s.onDisk); err != nil {
		return fmt.Errorf("a file this large needs temporary space; set TMPDIR: %w", err)
	}
	s.onDisk += int64(len(s.memory))
	s.memory = s.memory[:0]
	return nil
}

// each visits the records in order. A record is valid during the call.
func (s *spool) each(visit func(label int, record []byte)) error {
	var in interface {
		io.Reader
		io.ByteReader
	} = bytes.NewReader(s.memory)
	if s.onDisk > 0 {
		in = bufio.NewReaderSize(io.MultiReader(io.NewSectionReader(s.file, 0, s.onDisk), in), 64<<10)
	}
	var record []byte
	for {
		label, err := binary.ReadUvarint(in)
		if errors.Is(err, io.EOF) {
			return nil
		}
		size, sizeErr := binary.ReadUvarint(in)
		record = slices.Grow(record[:0], int(size))[:size]
		_, readErr := io.ReadFull(in, record)
		if err := errors.Join(err, sizeErr, readErr); err != nil {
			return fmt.Errorf("reading a temporary file: %w", err)
		}
		visit(int(label), record)
	}
}

// drain is each, and empties the spool.
func (s *spool) drain(visit func(label int, record []byte)) error {
	err := s.each(visit)
	s.memory, s.onDisk = s.memory[:0], 0
	return err
}

func (s *spool) close() {
	if s.file != nil {
		_ = s.file.Close()
		_ = os.Remove(s.file.Name())
	}
	*s = spool{}
}
