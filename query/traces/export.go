package traces

import (
	"cmp"
	"slices"

	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/vagus/vagus/internal/otlp"
)

// OTLP returns the trace as a TracesData message, with each resource and scope once.
// Such messages can be joined by appending one to another.
func (t *Tree) OTLP() []byte {
	type resourceKey struct{ raw, schemaURL string }
	type scopeKey struct {
		resource       resourceKey
		raw, schemaURL string
	}
	type group struct {
		resourceRank int
		scope        otlp.Scope
		spans        []*otlp.Span
	}
	// A store may give equal scopes as different pointers, and the encoder goes by pointers.
	var groups []*group
	byPointer, byScope, byResource := map[*otlp.Scope]*group{}, map[scopeKey]*group{}, map[resourceKey]*group{}
	for _, node := range t.Nodes {
		scope := node.Scope
		if byPointer[scope] == nil {
			key := scopeKey{resourceKey{string(scope.Resource.Raw), string(scope.Resource.SchemaURL)}, string(scope.Raw), string(scope.SchemaURL)}
			if byScope[key] == nil {
				next := &group{resourceRank: len(groups), scope: *scope}
				if first := byResource[key.resource]; first != nil {
					next.resourceRank, next.scope.Resource = first.resourceRank, first.scope.Resource
				}
				groups, byScope[key], byResource[key.resource] = append(groups, next), next, next
			}
			byPointer[scope] = byScope[key]
		}
		byPointer[scope].spans = append(byPointer[scope].spans, node.Span)
	}
	slices.SortStableFunc(groups, func(a, b *group) int { return cmp.Compare(a.resourceRank, b.resourceRank) })
	var encoder otlp.Encoder
	for _, group := range groups {
		for _, span := range group.spans {
			shared := *span
			shared.Scope = &group.scope
			encoder.Add(&shared)
		}
	}
	return encoder.Take()
}

// OTLPJSON converts a TracesData message to OTLP/JSON.
func OTLPJSON(message []byte) ([]byte, error) {
	data, err := (&ptrace.ProtoUnmarshaler{}).UnmarshalTraces(message)
	if err != nil {
		return nil, err
	}
	return (&ptrace.JSONMarshaler{}).MarshalTraces(data)
}
