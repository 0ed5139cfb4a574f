package vagusredis_test

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/redis/go-redis/v9"

	"github.com/vagus/vagus/sdk/vagusredis"
)

// While Redis cannot be reached, each of five instances allows itself a fifth.
func ExampleBucket() {
	unreachable := func(context.Context, string, string) (net.Conn, error) { return nil, errors.New("down") }
	client := redis.NewClient(&redis.Options{Dialer: unreachable, MaxRetries: -1, DialerRetries: 1})
	defer client.Close()
	bucket, _ := vagusredis.NewBucket(client, vagusredis.BucketConfig{Key: "limit:sms", Rate: 0.01, Burst: 10, Instances: 5})
	for range 3 {
		fmt.Println(bucket.Allow())
	}
	// Output:
	// <nil>
	// <nil>
	// refused by a guard: rate_limit
}
