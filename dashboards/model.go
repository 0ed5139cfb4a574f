package dashboards

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/grafana/grafana-foundation-sdk/go/cog"
	"github.com/grafana/grafana-foundation-sdk/go/cog/variants"
	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/heatmap"
	"github.com/grafana/grafana-foundation-sdk/go/prometheus"
	"github.com/grafana/grafana-foundation-sdk/go/stat"
	"github.com/grafana/grafana-foundation-sdk/go/timeseries"

	"github.com/vagus/vagus/internal/store"
)

const (
	tag = "vagus"
	// maxPoints keeps a graph of a month to whole hours, which are read without finer windows.
	maxPoints = 240

	influxTenants  = `SHOW TAG VALUES FROM "vagus_services_1m" WITH KEY = "tenant"`
	influxServices = `SHOW TAG VALUES FROM "vagus_services_1m" WITH KEY = "service" WHERE "tenant" =~ /^$tenant$/`
)

// JSON returns the board in the classic model, which current and older Grafana both load.
//
//nolint:staticcheck // the SDK prefers the newer model, which older Grafana cannot load
func (b Board) JSON() ([]byte, error) {
	source := common.DataSourceRef{Type: new("prometheus"), Uid: new("${source}")}
	if b.InfluxQL {
		source.Type = new("influxdb")
	}
	// The last seconds are not all in yet, and would show as a dip.
	builder := dashboard.NewDashboardBuilder(b.Title).Uid(b.UID).Description(b.Description).Tags([]string{tag}).
		Time("now-1h", "now-10s").Refresh("30s").Tooltip(dashboard.DashboardCursorSyncCrosshair).
		Link(dashboard.NewDashboardLinkBuilder("Vagus").Type(dashboard.DashboardLinkTypeDashboards).Tags([]string{tag}).IncludeVars(!b.InfluxQL).KeepTime(true)).
		Variables(b.variables(source))
	for i, panel := range b.Panels {
		builder.WithPanel(b.panel(uint32(i+1), panel, source))
	}
	model, err := builder.Build()
	if err != nil {
		return nil, err
	}
	return json.MarshalIndent(model, "", "  ")
}

func option(text, value string) dashboard.VariableOption {
	return dashboard.VariableOption{Text: dashboard.StringOrArrayOfString{String: &text}, Value: dashboard.StringOrArrayOfString{String: &value}}
}

func (b Board) variables(source common.DataSourceRef) []cog.Builder[dashboard.VariableModel] {
	choice := func(name, query string) *dashboard.QueryVariableBuilder {
		return dashboard.NewQueryVariableBuilder(name).Datasource(source).Query(dashboard.StringOrMap{String: &query}).
			Refresh(dashboard.VariableRefreshOnTimeRangeChanged).Sort(dashboard.VariableSortAlphabeticalAsc)
	}
	// ".*" also takes the series that lack the label.
	several := func(name, query string) *dashboard.QueryVariableBuilder {
		return choice(name, query).Multi(true).IncludeAll(true).AllValue(".*").Current(option("All", "$__all"))
	}
	sources := dashboard.NewDatasourceVariableBuilder("source").Type(*source.Type)
	if b.InfluxQL {
		return []cog.Builder[dashboard.VariableModel]{
			sources.Current(option(influxName, influxUID)),
			choice("tenant", influxTenants).Current(option(store.DefaultTenant, store.DefaultTenant)),
			several("service", influxServices),
		}
	}
	variables := []cog.Builder[dashboard.VariableModel]{
		sources.Current(option(prometheusName, prometheusUID)),
		several("environment", "label_values("+store.SpanCount+", environment)"),
		several("service", "label_values("+store.SpanCount+`{environment=~"$environment"}, service)`),
	}
	if slices.ContainsFunc(b.Panels, func(p Panel) bool { return strings.Contains(p.Queries[0].Expr, "$slow") }) {
		limits := dashboard.StringOrMap{String: new("0.05,0.1,0.25,0.5,1,2.5,5")}
		variables = append(variables, dashboard.NewCustomVariableBuilder("slow").Label("slow, in seconds").Values(limits).Current(option("0.5", "0.5")))
	}
	return variables
}

func (b Board) targets(p Panel, source common.DataSourceRef) (targets []cog.Builder[variants.Dataquery]) {
	for i, q := range p.Queries {
		id := string(rune('A' + i))
		if b.InfluxQL { // the SDK has no builder for it
			targets = append(targets, variants.NewUnknownDataqueryBuilderFromObject(variants.UnknownDataquery{
				"refId": id, "datasource": source, "rawQuery": true, "query": q.Expr, "alias": q.Legend, "resultFormat": "time_series",
			}))
			continue
		}
		target := prometheus.NewDataqueryBuilder().RefId(id).Datasource(source).Expr(q.Expr).LegendFormat(q.Legend).Exemplar(q.Exemplars).Range()
		switch p.Style {
		case Figure:
			target.Instant()
		case HeatMap:
			target.Format(prometheus.PromQueryFormatHeatmap)
		}
		targets = append(targets, target)
	}
	return targets
}

// panelBuilder is what the SDK's builders of each style have in common.
type panelBuilder[B any] interface {
	Id(uint32) B
	Title(string) B
	Description(string) B
	Datasource(common.DataSourceRef) B
	Targets([]cog.Builder[variants.Dataquery]) B
	Interval(string) B
	MaxDataPoints(float64) B
}

func describe[B panelBuilder[B]](builder B, b Board, id uint32, p Panel, source common.DataSourceRef) B {
	finest := "10s"
	if b.InfluxQL {
		finest = "1m"
	}
	return builder.Id(id).Title(p.Title).Description(p.Help).Datasource(source).Targets(b.targets(p, source)).Interval(finest).MaxDataPoints(maxPoints)
}

func (b Board) panel(id uint32, p Panel, source common.DataSourceRef) cog.Builder[dashboard.Panel] {
	switch p.Style {
	case Figure:
		return describe(stat.NewPanelBuilder(), b, id, p, source).Span(6).Height(5).Unit(string(p.Unit)).
			GraphMode(common.BigValueGraphModeNone).ColorMode(common.BigValueColorModeNone).
			ReduceOptions(common.NewReduceDataOptionsBuilder().Calcs([]string{"lastNotNull"}))
	case HeatMap:
		return describe(heatmap.NewPanelBuilder(), b, id, p, source).Span(24).Height(10).Calculate(false).
			YAxis(heatmap.NewYAxisConfigBuilder().Unit(string(p.Unit)))
	default:
		panel := describe(timeseries.NewPanelBuilder(), b, id, p, source).Span(12).Height(8).Unit(string(p.Unit)).FillOpacity(8).
			Legend(common.NewVizLegendOptionsBuilder().ShowLegend(true).DisplayMode(common.LegendDisplayModeList).Placement(common.LegendPlacementBottom))
		if p.Queries[0].Legend == "{{service}}" {
			panel.DataLinks([]cog.Builder[dashboard.DashboardLink]{
				dashboard.NewDashboardLinkBuilder("Open this service").Type(dashboard.DashboardLinkTypeLink).
					Url("/d/vagus-service?var-service=${__field.labels.service}&${environment:queryparam}&${source:queryparam}&${__url_time_range}"),
			})
		}
		return panel
	}
}
