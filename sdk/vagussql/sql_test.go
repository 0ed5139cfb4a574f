package vagussql_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	_ "modernc.org/sqlite"

	"github.com/vagus/vagus/sdk"
	"github.com/vagus/vagus/sdk/guard"
	"github.com/vagus/vagus/sdk/limit"
	"github.com/vagus/vagus/sdk/sdktest"
	"github.com/vagus/vagus/sdk/timeout"
	"github.com/vagus/vagus/sdk/vagussql"
)

func TestParametersStayOutAndRefusalsComeThrough(t *testing.T) {
	threeCalls, _ := limit.NewFixedWindow(3, time.Hour)
	v := sdktest.Start(t, sdk.Config{Guard: true, Dependencies: map[string]sdk.DependencyConfig{"orders": {Rate: threeCalls, Timeout: &timeout.Config{Max: time.Hour}}}})
	db, err := vagussql.Open(v.SDK, "orders", "sqlite", ":memory:")
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	var got string
	if err := db.QueryRowContext(t.Context(), "-- echo\n select ?", "hunter2").Scan(&got); err != nil || got != "hunter2" {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := db.ExecContext(t.Context(), "not sql"); err == nil {
		t.Error("nonsense ran")
	}
	if tx, err := db.BeginTx(t.Context(), nil); err != nil || tx.Commit() != nil {
		t.Errorf("the transaction failed: %v", err)
	}
	if err := db.QueryRowContext(t.Context(), "select 1").Scan(&got); !errors.Is(err, guard.RateLimit) {
		t.Errorf("the fourth call got %v", err)
	}
	spans, metrics := v.Spans(), v.Metrics()
	if all := fmt.Sprint(spans); strings.Contains(all, "hunter2") || !strings.Contains(all, "select ?") || sdktest.Attribute(spans[len(spans)-1], sdk.AttributeRefused) == "" {
		t.Errorf("got %v", all)
	}
	if metrics["vagus.client.requests{dependency=orders,outcome=success}"] != 3 || !strings.Contains(fmt.Sprint(metrics), "db.sql.connection.open") {
		t.Errorf("got %v", metrics)
	}
}

func Example() {
	vagus, _ := sdktest.New(sdk.Config{Guard: true})
	defer func() { _ = vagus.Shutdown(context.Background()) }()
	db, _ := vagussql.Open(vagus.SDK, "orders", "sqlite", ":memory:")
	defer db.Close()

	var sum int
	_ = db.QueryRowContext(context.Background(), "SELECT ? + ?", 1, 2).Scan(&sum)
	spans := vagus.Spans()
	fmt.Println(sum, spans[len(spans)-1].Name)
	// Output: 3 SELECT
}
