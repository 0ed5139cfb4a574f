package workload

import (
	"reflect"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
)

func TestSeededIsAsDescribed(t *testing.T) {
	end := time.Unix(1_800_000_000, 0)
	requests := Seeded(1, 100_000, end)
	truth, err := Survey(requests)
	if err != nil {
		t.Fatal(err)
	}
	encoder, err := zstd.NewWriter(nil)
	if err != nil {
		t.Fatal(err)
	}
	compressed := 0
	for _, request := range requests {
		compressed += len(encoder.EncodeAll(request, nil))
	}
	spans := float64(truth.Spans)
	for name, figure := range map[string][2]float64{
		"bytes a span":      {float64(truth.Bytes) / spans, 350},
		"zstd bytes a span": {float64(compressed) / spans, 44},
		"spans a trace":     {spans / float64(len(truth.Traces)), 17},
	} {
		t.Log(name, figure[0])
		if ratio := figure[0] / figure[1]; ratio < 0.97 || ratio > 1.03 {
			t.Errorf("%s: %.1f, want about %v", name, figure[0], figure[1])
		}
	}
	if gap := end.Sub(truth.Last); gap < 0 || gap > 15*time.Second {
		t.Errorf("it ends %v before the end", gap)
	}
	if !reflect.DeepEqual(Seeded(2, 2000, end), Seeded(2, 2000, end)) {
		t.Error("one seed gave two workloads")
	}
}
