package sdktest_test

import (
	"context"
	"fmt"

	"github.com/vagus/vagus/sdk"
	"github.com/vagus/vagus/sdk/sdktest"
)

func Example() {
	vagus, _ := sdktest.New(sdk.Config{})
	defer func() { _ = vagus.Shutdown(context.Background()) }()
	_ = vagus.Do(context.Background(), sdk.Call{Dependency: "mail", Operation: "send"}, func(context.Context) error { return nil })
	fmt.Println(vagus.Spans()[0].Name, vagus.Metrics()["vagus.client.requests{dependency=mail,outcome=success}"])
	// Output: send 1
}
