package vaguskafka_test

import (
	"context"
	"fmt"

	"github.com/IBM/sarama"

	"github.com/vagus/vagus/sdk"
	"github.com/vagus/vagus/sdk/sdktest"
	"github.com/vagus/vagus/sdk/vaguskafka"
)

func ExampleStartSend() {
	vagus, _ := sdktest.New(sdk.Config{})
	defer func() { _ = vagus.Shutdown(context.Background()) }()

	message := &sarama.ProducerMessage{Topic: "orders", Value: sarama.StringEncoder("order 7")}
	end := vaguskafka.StartSend(context.Background(), vagus.SDK, message)
	end(nil) // when the producer reports the message's success

	fmt.Println(vagus.Spans()[0].Name, string(message.Headers[0].Key))
	// Output: send orders traceparent
}
