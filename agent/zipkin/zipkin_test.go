package zipkin

import (
	"strings"
	"testing"

	"github.com/go-faster/jx"

	"github.com/vagus/vagus/agent/internal/foreign"
	"github.com/vagus/vagus/internal/otlp"
)

const (
	client = `{"traceId":"a","id":"2","parentId":"1","name":"call","kind":"CLIENT","timestamp":10,"duration":9,"localEndpoint":{"serviceName":"web"},"remoteEndpoint":{"serviceName":"api","port":80}}`
	server = `{"traceId":"a","id":"2","parentId":"1","name":"serve","kind":"SERVER","shared":true,"timestamp":11,"duration":7,"localEndpoint":{"serviceName":"api"},"tags":{"error":"401","n":3}}`
	child  = `{"traceId":"a","id":"3","parentId":"2","name":"work","localEndpoint":{"serviceName":"api"}}`
)

func byName(t *testing.T, request []byte) map[string]otlp.Span {
	t.Helper()
	spans, err := new(otlp.Decoder).Decode(request)
	if err != nil {
		t.Fatal(err)
	}
	named := map[string]otlp.Span{}
	for _, s := range spans {
		named[string(s.Name)] = s
	}
	return named
}

func convert(t *testing.T, spans ...string) map[string]otlp.Span {
	t.Helper()
	request, err := Traces([]byte("[" + strings.Join(spans, ",") + "]"))
	if err != nil {
		t.Fatal(err)
	}
	return byName(t, request)
}

func TestSharedIDsBecomeAChain(t *testing.T) {
	callee := convert(t, child, server)
	call, serve, work := convert(t, client)["call"], callee["serve"], callee["work"]
	if call.ID != 2 || serve.ID == 2 || serve.ParentID != call.ID || work.ParentID != serve.ID {
		t.Errorf("call %v, serve %v under %v, work under %v", call.ID, serve.ID, serve.ParentID, work.ParentID)
	}
	if serve.Status != otlp.StatusError || string(serve.StatusMessage) != "401" || serve.Lookup("n").Text() != "3" || call.Peer().Text() != "api" {
		t.Errorf("serve is %+v, and call's peer %q", serve, call.Peer().Text())
	}
	if work.Start != 11_000 || work.End != 0 {
		t.Errorf("a span without times runs from %d to %d; want its parent's start and no end", work.Start, work.End)
	}
}

func TestASharedSpanInAFileWithoutItsClientKeepsItsPlace(t *testing.T) {
	batch := Batch{WholeTraces: true}
	if err := batch.Read(jx.DecodeStr(server)); err != nil {
		t.Fatal(err)
	}
	var request foreign.Request
	batch.Drain(request.Add)
	if serve := byName(t, request.Take())["serve"]; serve.ID != 2 || serve.ParentID != 1 {
		t.Errorf("it is %v under %v", serve.ID, serve.ParentID)
	}
}

func FuzzTraces(f *testing.F) {
	f.Add([]byte("[" + client + "," + server + "," + child + "]"))
	f.Fuzz(func(t *testing.T, json []byte) {
		if request, err := Traces(json); err == nil {
			byName(t, request)
		}
	})
}
