package proxy

import (
	"io"
	"sync"
)

// keptOpen keeps a failed dial from closing a body that another upstream can still
// take. The server closes it in the end.
type keptOpen struct{ io.Reader }

func (keptOpen) Close() error { return nil }

const bufferBytes = 32 << 10

// buffers spares each response the allocation of a buffer to copy it through.
type buffers struct{ pool sync.Pool }

func newBuffers() *buffers {
	return &buffers{pool: sync.Pool{New: func() any { return new([bufferBytes]byte) }}}
}

func (b *buffers) Get() []byte       { return b.pool.Get().(*[bufferBytes]byte)[:] }
func (b *buffers) Put(buffer []byte) { b.pool.Put((*[bufferBytes]byte)(buffer)) }
