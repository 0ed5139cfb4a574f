//go:build corpus

package importer

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/vagus/vagus/agent/accesslog"
)

func TestCorpusAccessLogs(t *testing.T) {
	for name, want := range map[string]accesslog.Counts{
		"apache-combined-semicomplete.log.gz": {Lines: 10000, Responses5xx: 3},
		"ingress-nginx-cri.log":               {Lines: 3},
		"nginx-json-isu-k6.log":               {Lines: 135},
		"nginx-variants.log":                  {Lines: 9, Unparsed: 1, Responses5xx: 4},
		"tomcat-common-2020-02-26.log":        {Lines: 922},
	} {
		content, err := os.ReadFile(filepath.Join(corpus, "access-log", name))
		if err != nil {
			t.Fatal(err)
		}
		got := mustRead(t, content).counts
		if got.Counts != want || got.Spans != want.Lines-want.Unparsed || got.Traces != got.Spans || got.ErrorSpans != want.Responses5xx {
			t.Errorf("%s: %+v, want %+v", name, got, want)
		}
	}
}
