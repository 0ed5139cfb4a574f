//go:build linux

package main

import (
	"bytes"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/klauspost/compress/zstd"
	"github.com/zeebo/xxh3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
)

// floorCommand is the first argument with which this program runs as the floor.
const floorCommand = "serve-floor"

// floor is the least that any durable backend does: it walks each request,
// hashes every attribute, compresses the request with zstd, appends it to a
// file and syncs. It shares no code with Vagus.
type floor struct {
	file    *os.File
	zstd    *zstd.Encoder
	buffers sync.Pool
	hashes  atomic.Uint64
}

func serveFloor(dir, httpAddress, grpcAddress string) error {
	file, err := os.OpenFile(filepath.Join(dir, "log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	encoder, err := zstd.NewWriter(nil, zstd.WithWindowSize(1<<20))
	if err != nil {
		return err
	}
	f := &floor{file: file, zstd: encoder, buffers: sync.Pool{New: func() any { return new(bytes.Buffer) }}}
	listener, err := net.Listen("tcp", grpcAddress)
	if err != nil {
		return err
	}
	stopped := make(chan error, 2)
	go func() {
		stopped <- grpc.NewServer(grpc.ForceServerCodecV2(rawCodec{}), grpc.MaxRecvMsgSize(64<<20), grpc.UnknownServiceHandler(f.serveGRPC)).Serve(listener)
	}()
	go func() { stopped <- http.ListenAndServe(httpAddress, f) }()
	return <-stopped
}

func (f *floor) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body := f.buffers.Get().(*bytes.Buffer)
	defer f.buffers.Put(body)
	body.Reset()
	_, err := body.ReadFrom(r.Body)
	if err = errors.Join(err, f.store(body.Bytes())); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}

func (f *floor) serveGRPC(_ any, stream grpc.ServerStream) error {
	var request mem.Buffer
	if err := stream.RecvMsg(&request); err != nil {
		return err
	}
	defer request.Free()
	if err := f.store(request.ReadOnlyData()); err != nil {
		return err
	}
	return stream.SendMsg([]byte{})
}

func (f *floor) store(request []byte) error {
	// Resources, their scopes, their spans, their attributes.
	f.hashes.Add(hashLeaves(request, []protowire.Number{1, 2, 2, 9}))
	compressed := f.buffers.Get().(*bytes.Buffer)
	defer f.buffers.Put(compressed)
	compressed.Reset()
	compressed.Grow(len(request) / 2)
	if _, err := f.file.Write(f.zstd.EncodeAll(request, compressed.AvailableBuffer())); err != nil {
		return err
	}
	return f.file.Sync()
}

func hashLeaves(message []byte, path []protowire.Number) (sum uint64) {
	if len(path) == 0 {
		return xxh3.Hash(message)
	}
	for len(message) > 0 {
		number, wireType, n := protowire.ConsumeTag(message)
		if n < 0 {
			break
		}
		if message = message[n:]; number == path[0] && wireType == protowire.BytesType {
			var inner []byte
			inner, n = protowire.ConsumeBytes(message)
			sum += hashLeaves(inner, path[1:])
		} else {
			n = protowire.ConsumeFieldValue(number, wireType, message)
		}
		if n < 0 {
			break
		}
		message = message[n:]
	}
	return sum
}
