package kafka

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/IBM/sarama"

	"github.com/vagus/vagus/internal/queue"
	"github.com/vagus/vagus/internal/remote"
)

// Check tries what Vagus needs of Kafka. It creates no topic and writes no record.
func Check(options Options) []remote.Finding {
	q, err := connect(options)
	if err != nil {
		return []remote.Finding{{Subject: "connect", Err: err}}
	}
	defer q.Close()
	layouts := q.layouts()
	topics := slices.Sorted(maps.Keys(layouts))
	described, err := q.describe(topics...)
	if err != nil {
		return []remote.Finding{{Subject: "connect", Err: q.explain(err)}}
	}
	findings := []remote.Finding{{Subject: fmt.Sprintf("connected; brokers: %d", len(q.client.Brokers()))}}
	allowed, err := q.allowedOperations(topics)
	complete := true
	for _, topic := range topics {
		metadata, name := described[topic], q.name(topic)
		f := remote.Finding{Subject: "topic " + name, Err: err}
		switch {
		case errors.Is(metadata.Err, sarama.ErrUnknownTopicOrPartition):
			if complete, f.Err = false, q.create(topic, layouts[topic], true); f.Err == nil {
				f.Subject += " is missing, and will be created"
			}
		case metadata.Err != sarama.ErrNoError:
			complete, f.Err = false, metadata.Err
		case err == nil:
			if f.Err = lacks(allowed[name], q.intakes()[topic].kind != 0); f.Err == nil {
				f.Subject += fmt.Sprintf("; partitions: %d, replicas: %d", len(metadata.Partitions), len(metadata.Partitions[0].Replicas))
			}
		}
		f.Err = q.explain(f.Err)
		findings = append(findings, f)
	}
	if q.maxValueBytes = stockMessageBytes; complete {
		err := q.inspectTopics()
		findings = append(findings, remote.Finding{Subject: "the topics' settings", Err: q.explain(err)})
	}
	_, err = q.positions(queue.GroupCollector, queue.Spans, nil, false)
	findings = append(findings, remote.Finding{Subject: "consumer groups", Err: q.explain(err)})
	p, err := q.newProducer(q.groupID("check"))
	if err == nil {
		p.close()
	}
	return append(findings, remote.Finding{Subject: "transactions", Err: q.explain(err)})
}

// allowedOperations asks Kafka what the user may do to each topic, as bits by sarama.AclOperation.
func (q *Queue) allowedOperations(topics []queue.Topic) (map[string]int32, error) {
	request := &sarama.MetadataRequest{Version: 10, IncludeTopicAuthorizedOperations: true}
	for _, topic := range topics {
		request.Topics = append(request.Topics, q.name(topic))
	}
	broker, err := q.client.Controller()
	if err != nil {
		return nil, err
	}
	response, err := broker.GetMetadata(request)
	if err != nil {
		return nil, err
	}
	allowed := map[string]int32{}
	for _, topic := range response.Topics {
		allowed[topic.Name] = topic.TopicAuthorizedOperations
	}
	return allowed, nil
}

func lacks(allowed int32, isIntake bool) error {
	needed := []sarama.AclOperation{sarama.AclOperationRead, sarama.AclOperationWrite, sarama.AclOperationDescribeConfigs}
	if isIntake {
		needed = needed[:1]
	}
	var missing []string
	for _, operation := range needed {
		// A negative number means that the broker does not tell.
		if allowed >= 0 && allowed>>operation&1 == 0 {
			missing = append(missing, operation.String())
		}
	}
	if missing == nil {
		return nil
	}
	return remote.Misconfigured("the user lacks %s on it", strings.Join(missing, " and "))
}
