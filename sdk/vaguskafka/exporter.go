package vaguskafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/IBM/sarama"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/vagus/vagus/internal/otlp"
	"github.com/vagus/vagus/internal/secrets"
)

// ExporterConfig sets up [NewExporter].
type ExporterConfig struct {
	Brokers []string
	// Topic defaults to vagus-intake-spans.
	Topic string
	// SecretKeys are attributes to mask besides the usual credentials.
	SecretKeys []string
	// Sarama has TLS, SASL and the largest message. It defaults to sarama's defaults.
	Sarama *sarama.Config
}

// NewExporter returns an exporter for sdk.Config.SpanExporter that masks secrets and
// writes OTLP protobuf to Kafka. It connects on first use, so a service starts
// while Kafka is down.
func NewExporter(cfg ExporterConfig) (sdktrace.SpanExporter, error) {
	settings := *cmp.Or(cfg.Sarama, sarama.NewConfig())
	settings.Producer.Return.Successes, settings.Producer.Return.Errors = true, true
	settings.Producer.RequiredAcks = sarama.WaitForAll
	if len(cfg.Brokers) == 0 {
		return nil, errors.New("vaguskafka: there are no brokers")
	}
	if err := settings.Validate(); err != nil {
		return nil, fmt.Errorf("vaguskafka: %w", err)
	}
	return otlptrace.New(context.Background(), &uploader{
		brokers: cfg.Brokers, topic: cmp.Or(cfg.Topic, "vagus-intake-spans"), settings: &settings,
		cleaner: otlp.NewCleaner(secrets.NewMasker(cfg.SecretKeys)),
	})
}

type uploader struct {
	brokers  []string
	topic    string
	settings *sarama.Config

	mu       sync.Mutex
	cleaner  *otlp.Cleaner
	producer sarama.SyncProducer
}

func (u *uploader) Start(context.Context) error { return nil }

func (u *uploader) Stop(context.Context) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.producer == nil {
		return nil
	}
	return u.producer.Close()
}

func (u *uploader) UploadTraces(_ context.Context, spans []*tracepb.ResourceSpans) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	messages, unsent := u.messages(spans)
	if u.producer == nil {
		producer, err := sarama.NewSyncProducer(u.brokers, u.settings)
		if err != nil {
			return fmt.Errorf("vaguskafka: %w", err)
		}
		u.producer = producer
	}
	return errors.Join(unsent, u.producer.SendMessages(messages))
}

// messages masks the spans and cuts them into messages that Kafka will take.
func (u *uploader) messages(spans []*tracepb.ResourceSpans) (messages []*sarama.ProducerMessage, unsent error) {
	request, err := proto.Marshal(&tracepb.TracesData{ResourceSpans: spans})
	if err != nil {
		return nil, err
	}
	room := u.settings.Producer.MaxMessageBytes * 9 / 10
	var encoder otlp.Encoder
	cut := func() {
		if value := encoder.Take(); len(value) > 0 {
			messages = append(messages, &sarama.ProducerMessage{Topic: u.topic, Value: sarama.ByteEncoder(value)})
		}
	}
	err = u.cleaner.Traces(request, func(span *otlp.Span, unfit error) {
		size := len(span.Raw) + len(span.Scope.Raw) + len(span.Scope.Resource.Raw)
		if unfit == nil && size > room {
			unfit = fmt.Errorf("its %d bytes do not fit a message", size)
		}
		if unfit != nil {
			unsent = fmt.Errorf("vaguskafka: left out the span %q: %w", span.Name, unfit)
			return
		}
		if encoder.Len()+size > room {
			cut()
		}
		encoder.Add(span)
	})
	cut()
	return messages, errors.Join(unsent, err)
}
