//go:build servers

package vaguskafka_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/vagus/vagus/sdk"
	"github.com/vagus/vagus/sdk/guard"
	"github.com/vagus/vagus/sdk/sdktest"
	"github.com/vagus/vagus/sdk/vaguskafka"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// newTopic returns the brokers, a new topic, and a function that waits for its next message.
func newTopic(t *testing.T) (brokers []string, topic string, next func() *sarama.ConsumerMessage) {
	brokers, topic = []string{"127.0.0.1:9092"}, "sdk-test-"+rand.Text()
	admin := must(sarama.NewClusterAdmin(brokers, sarama.NewConfig()))
	if err := admin.CreateTopic(topic, &sarama.TopicDetail{NumPartitions: 1, ReplicationFactor: 1}, false); err != nil {
		t.Fatal(err)
	}
	consumer := must(sarama.NewConsumer(brokers, nil))
	var partition sarama.PartitionConsumer
	t.Cleanup(func() { _, _, _ = consumer.Close(), admin.DeleteTopic(topic), admin.Close() })
	return brokers, topic, func() *sarama.ConsumerMessage {
		if partition == nil {
			partition = must(consumer.ConsumePartition(topic, 0, sarama.OffsetOldest))
			t.Cleanup(func() { partition.Close() })
		}
		select {
		case message := <-partition.Messages():
			return message
		case <-time.After(30 * time.Second):
			t.Fatal("no message came")
			return nil
		}
	}
}

func TestContextCrossesKafka(t *testing.T) {
	brokers, topic, next := newTopic(t)
	sender, receiver := sdktest.Start(t, sdk.Config{}), sdktest.Start(t, sdk.Config{Internal: true})
	settings := sarama.NewConfig()
	settings.Producer.Return.Successes, settings.Producer.Retry.Max = true, 50
	producer := must(sarama.NewSyncProducer(brokers, settings))
	defer producer.Close()
	if err := vaguskafka.Send(sdk.WithPriority(t.Context(), guard.LoadTest), sender.SDK, producer, &sarama.ProducerMessage{Topic: topic}); err != nil {
		t.Fatal(err)
	}
	var marked bool
	_ = vaguskafka.Process(t.Context(), receiver.SDK, next(), func(ctx context.Context) error { marked = sdk.IsLoadTest(ctx); return nil })
	if sent, got := sender.Spans()[0], receiver.Spans()[0]; !marked || got.Parent.SpanID() != sent.SpanContext.SpanID() {
		t.Errorf("marked %v; sent %v and got %v", marked, sent, got)
	}
}

func TestExportMasksAndSplits(t *testing.T) {
	brokers, topic, next := newTopic(t)
	settings := sarama.NewConfig()
	settings.Producer.Retry.Max = 50
	v := sdktest.Start(t, sdk.Config{SpanExporter: must(vaguskafka.NewExporter(vaguskafka.ExporterConfig{Brokers: brokers, Topic: topic, SecretKeys: []string{"pin"}, Sarama: settings}))})
	for range 300 { // 3 MB
		_, span := v.TracerProvider().Tracer("").Start(t.Context(), "work", trace.WithAttributes(attribute.String("card.pin", "hunter2"),
			attribute.String("url.full", "https://shop.test/?password=hunter2"), attribute.String("padding", strings.Repeat("x", 10_000))))
		span.End()
	}
	if err := v.Flush(t.Context()); err != nil {
		t.Fatal(err)
	}
	for spans := 0; spans < 300; {
		var request tracepb.TracesData
		value := next().Value
		if err := proto.Unmarshal(value, &request); err != nil || bytes.Contains(value, []byte("hunter2")) {
			t.Fatalf("a message is not OTLP (%v), or has a secret", err)
		}
		spans += len(request.ResourceSpans[0].ScopeSpans[0].Spans)
	}
}
