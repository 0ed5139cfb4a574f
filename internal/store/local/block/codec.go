package block

import (
	"encoding/binary"

	"github.com/klauspost/compress/zstd"

	"github.com/vagus/vagus/internal/binio"
)

// Codec compresses the streams of blocks. It is safe for concurrent use.
type Codec struct {
	encoder *zstd.Encoder
	decoder *zstd.Decoder
}

// NewCodec returns a Codec, which its owner keeps for as long as it uses blocks.
func NewCodec() (*Codec, error) {
	// The store has checksums of its own.
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
		zstd.WithAllLitEntropyCompression(true), zstd.WithEncoderCRC(false), zstd.WithWindowSize(1<<18), zstd.WithLowerEncoderMem(true))
	if err != nil {
		return nil, err
	}
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecoderMaxMemory(256<<20))
	return &Codec{encoder, decoder}, err
}

// appendCompressed appends a stream as a four-byte length and a zstd frame.
func (c *Codec) appendCompressed(b, stream []byte) []byte {
	start := len(b)
	b = append(b, 0, 0, 0, 0)
	if len(stream) > 0 {
		b = c.encoder.EncodeAll(stream, b)
	}
	binary.LittleEndian.PutUint32(b[start:], uint32(len(b)-start-4))
	return b
}

// readCompressed decodes a stream into buffer's memory.
func (c *Codec) readCompressed(in *binio.Reader, buffer []byte) []byte {
	size := in.Take(4)
	if size == nil {
		return nil
	}
	frame := in.Take(int(binary.LittleEndian.Uint32(size)))
	if len(frame) == 0 {
		return buffer[:0]
	}
	stream, err := c.decoder.DecodeAll(frame, buffer[:0])
	if err != nil {
		in.Fail()
	}
	return stream
}
