// Package vaguskafka carries traces across Kafka with sarama, and exports spans
// straight to the intake topic of a Vagus cluster.
package vaguskafka

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/IBM/sarama"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/vagus/vagus/sdk"
)

const scopeName = "github.com/vagus/vagus/sdk/vaguskafka"

// Send sends a message in a producer span, with the trace context in its headers.
func Send(ctx context.Context, vagus *sdk.SDK, producer sarama.SyncProducer, message *sarama.ProducerMessage) error {
	end := StartSend(ctx, vagus, message)
	_, _, err := producer.SendMessage(message)
	end(err)
	return err
}

// StartSend is Send for an asynchronous producer. Call it before giving it the
// message, and call end when the message's success or error comes back.
func StartSend(ctx context.Context, vagus *sdk.SDK, message *sarama.ProducerMessage) (end func(error)) {
	ctx, span := start(ctx, vagus, "send", message.Topic, trace.SpanKindProducer)
	headers := propagation.MapCarrier{}
	propagator := vagus.Propagator("kafka")
	propagator.Inject(ctx, headers)
	// A message that is sent again, or passed on, has an earlier context.
	message.Headers = slices.DeleteFunc(slices.Clone(message.Headers), func(h sarama.RecordHeader) bool {
		return slices.Contains(propagator.Fields(), string(h.Key))
	})
	for name, value := range headers {
		message.Headers = append(message.Headers, sarama.RecordHeader{Key: []byte(name), Value: []byte(value)})
	}
	return func(err error) {
		if err == nil {
			span.SetAttributes(position(message.Partition, message.Offset)...)
		}
		finish(span, err)
	}
}

// Process runs fn in a consumer span that continues the message's trace.
func Process(ctx context.Context, vagus *sdk.SDK, message *sarama.ConsumerMessage, fn func(context.Context) error) (err error) {
	headers := propagation.HeaderCarrier{}
	for _, header := range message.Headers {
		headers.Set(strings.TrimSpace(string(header.Key)), string(header.Value))
	}
	ctx, span := start(vagus.Propagator("").Extract(ctx, headers), vagus, "process", message.Topic, trace.SpanKindConsumer)
	span.SetAttributes(position(message.Partition, message.Offset)...)
	defer func() { finish(span, err) }()
	return fn(ctx)
}

func start(ctx context.Context, vagus *sdk.SDK, operation, topic string, kind trace.SpanKind) (context.Context, trace.Span) {
	return vagus.TracerProvider().Tracer(scopeName).Start(ctx, operation+" "+topic, trace.WithSpanKind(kind), trace.WithAttributes(
		attribute.String("messaging.system", "kafka"), attribute.String("messaging.operation.name", operation), attribute.String("messaging.destination.name", topic)))
}

func position(partition int32, offset int64) []attribute.KeyValue {
	return []attribute.KeyValue{
		attribute.String("messaging.destination.partition.id", strconv.Itoa(int(partition))), attribute.Int64("messaging.kafka.offset", offset),
	}
}

func finish(span trace.Span, err error) {
	if err != nil {
		span.SetStatus(codes.Error, err.Error())
	}
	span.End()
}
