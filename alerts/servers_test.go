//go:build servers

package alerts

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/vagus/vagus/internal/config"
)

func TestPromtoolPassesOurRules(t *testing.T) {
	settings := config.Default()
	settings.Objectives = []config.Objective{
		{Name: "up", Service: "shop", Target: 99.9}, {Name: "quick", Service: "shop", Target: 95, Latency: config.Duration{Duration: time.Second}},
	}
	shipped, shippedErr := ShippedRules(settings)
	outside, outsideErr := OutsideRules()
	if err := errors.Join(shippedErr, outsideErr); err != nil {
		t.Fatal(err)
	}
	for _, file := range [][]byte{shipped, outside} {
		path := filepath.Join(t.TempDir(), "rules.yaml")
		if err := os.WriteFile(path, file, 0o600); err != nil {
			t.Fatal(err)
		}
		if output, err := exec.Command("promtool", "check", "rules", "--lint-fatal", path).CombinedOutput(); err != nil || !bytes.Contains(output, []byte("SUCCESS")) {
			t.Errorf("%v: %s", err, output)
		}
	}
}
