package collector

import (
	"strings"

	"github.com/vagus/vagus/internal/config"
	"github.com/vagus/vagus/internal/otlp"
	"github.com/vagus/vagus/internal/sampling"
)

// rule is a config.SamplingRule, ready to match.
type rule struct {
	reason         sampling.Reason
	service, route string
	attributes     []attributeCondition
}

type attributeCondition struct {
	keys    []string
	pattern string
}

func compileRules(settings []config.SamplingRule) []rule {
	rules := make([]rule, len(settings))
	for i, setting := range settings {
		rules[i] = rule{reason: sampling.DropRule, service: setting.Service, route: setting.Route}
		if setting.Action == config.ActionKeep {
			rules[i].reason = sampling.KeepRule
		}
		for key, pattern := range setting.Attributes {
			rules[i].attributes = append(rules[i].attributes, attributeCondition{otlp.Aliases(key), pattern})
		}
	}
	return rules
}

// firstMatch returns the reason of the first rule that a span meets, or zero.
func firstMatch(rules []rule, span *otlp.Span) sampling.Reason {
	for i := range rules {
		if rules[i].matches(span) {
			return rules[i].reason
		}
	}
	return 0
}

func (r *rule) matches(span *otlp.Span) bool {
	if r.service != "" && !matchesPattern(r.service, span.Service()) || r.route != "" && !r.matchesRoute(span) {
		return false
	}
	for _, condition := range r.attributes {
		if value := span.Lookup(condition.keys...); value == nil || !matchesPattern(condition.pattern, value.Text()) {
			return false
		}
	}
	return true
}

// matchesRoute looks only at requests to the service, not at the calls that it makes.
func (r *rule) matchesRoute(span *otlp.Span) bool {
	if !span.Entry() {
		return false
	}
	route, _, _ := strings.Cut(span.Attributes.Get(otlp.KeyRoute, "url.path", "http.target").Text(), "?")
	_, afterMethod, _ := strings.Cut(string(span.Name), " ")
	return matchesPattern(r.route, route) || matchesPattern(r.route, string(span.Name)) || matchesPattern(r.route, afterMethod)
}

// matchesPattern takes a final * for any ending.
func matchesPattern(pattern, text string) bool {
	if prefix, open := strings.CutSuffix(pattern, "*"); open {
		return strings.HasPrefix(text, prefix)
	}
	return pattern == text
}
