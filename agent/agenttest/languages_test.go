//go:build servers

package agenttest

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/trace"

	"github.com/vagus/vagus/internal/server"
	"github.com/vagus/vagus/internal/testserver"
	"github.com/vagus/vagus/sdk"
)

// The samples are started as docs/agent.md says, but with short waits between exports.
func TestOneRequestThroughFourLanguagesIsOneTrace(t *testing.T) {
	samples := fromEnvironment(t, "VAGUS_TEST_SAMPLES") // a copy that has been built
	node, python, java, jolokia, tomcat := testserver.FreeAddress(t), testserver.FreeAddress(t), testserver.FreeAddress(t), testserver.FreeAddress(t), t.TempDir()
	backend := startServer(t, "sample: all")
	agent := start(t, server.RunAgent, settingsOf(t, fmt.Sprintf(`
forward: {url: %q}
inputs:
  interval: 2s
  host: false
  scrape: [{kind: jolokia, address: "http://%s/jolokia/", service: jmx, beans: ["java.lang:type=Memory", "java.nio:type=BufferPool"]}]
  logs:
    - path: %s/logs/access_log*
      service: tomcat
      format: pattern="%%h %%l %%u %%t &quot;%%r&quot; %%s %%b %%D %%{traceparent}i"
`, backend.otlpURL(), jolokia, tomcat)))
	run := func(service, address string, line ...string) {
		testserver.Run(t, address, "env", append([]string{
			"OTEL_SERVICE_NAME=" + service, "OTEL_EXPORTER_OTLP_ENDPOINT=" + agent.otlpURL(), "OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf",
			"OTEL_BSP_SCHEDULE_DELAY=200", "OTEL_BLRP_SCHEDULE_DELAY=200", "PORT=" + portOf(address),
		}, line...)...)
	}
	run("stock", java, "TOMCAT_BASE="+tomcat, "java", "-XX:TieredStopAtLevel=1", "-javaagent:"+samples+"/java/target/opentelemetry-javaagent.jar",
		"-javaagent:"+samples+"/java/target/jolokia.jar=host=127.0.0.1,discoveryEnabled=false,port="+portOf(jolokia),
		"-cp", samples+"/java/target/classes:"+samples+"/java/target/dependency/*", "sample.Stock")
	venv := samples + "/python/.venv"
	run("prices", python, "STOCK_URL=http://"+java, "OTEL_SEMCONV_STABILITY_OPT_IN=http", venv+"/bin/opentelemetry-instrument", venv+"/bin/python", samples+"/python/prices.py")
	// By default it asks the clouds' metadata addresses where it runs.
	run("catalog", node, "PRICES_URL=http://"+python, "OTEL_NODE_RESOURCE_DETECTORS=env,host,process",
		"node", "--require", samples+"/node/node_modules/@opentelemetry/auto-instrumentations-node/build/src/register.js", samples+"/node/catalog.js")

	vagus, err := sdk.Start(t.Context(), sdk.Config{Service: "front", Endpoint: agent.otlpURL(), Server: sdk.Off})
	must(t, err)
	traces, onward, mux := make(chan string, 4), &http.Client{Transport: vagus.Transport(http.DefaultTransport)}, http.NewServeMux()
	mux.HandleFunc("GET /show/{item}", func(w http.ResponseWriter, r *http.Request) {
		traces <- trace.SpanContextFromContext(r.Context()).TraceID().String()
		request, _ := http.NewRequestWithContext(r.Context(), http.MethodGet, "http://"+node+"/items/"+r.PathValue("item"), nil)
		response, err := onward.Do(request)
		if err != nil {
			sdk.Error(w, err)
			return
		}
		defer response.Body.Close()
		w.WriteHeader(response.StatusCode)
	})
	front := httptest.NewServer(vagus.Handler(mux))
	for item, want := range []int{http.StatusBadGateway, http.StatusOK, http.StatusOK, http.StatusOK} {
		if status := get(t, http.DefaultClient, fmt.Sprint(front.URL, "/show/", item)); status != want {
			t.Fatalf("item %d gave %d", item, status)
		}
	}
	front.Close()
	must(t, vagus.Shutdown(t.Context()))

	for service, operation := range map[string]string{
		"front": "GET /show/{item}", "catalog": "GET /items/:item", "prices": "GET /prices/<int:item>", "stock": "GET /stock/*", "tomcat": "GET /stock/{id}",
	} {
		labels := fmt.Sprintf(`service=%q, entry="true", operation=%q`, service, operation)
		backend.awaitSpans(labels+`, status="ok", code="200"`, 3)
		backend.awaitSpans(labels+`, status="error", code=~"5.."`, 1)
		backend.awaitSeries("histogram_quantile(0.5, sum(increase(vagus_span_duration_seconds{" + labels + "}[1h]))) > 0 < 20")
	}
	failed := <-traces
	backend.awaitPage("/jaeger/api/traces/"+failed, "the shelf of item 0 cannot be read")
	spans, roots := backend.outline(failed, 8), 0
	for text, span := range spans {
		if t.Log(text); len(span.References) == 0 || strings.HasSuffix(text, " < ") {
			roots++
		}
	}
	wantOutline(t, spans, "front: GET /show/{item}", "prices: GET /prices/<int:item> < GET", "stock: GET /stock/* < GET", "tomcat: GET /stock/{id} < GET")
	if logs := string(spans["stock: GET /stock/* < GET"].Logs); roots != 1 || !strings.Contains(logs, "the shelf") {
		t.Errorf("%d spans have no parent; Java's logs are %s", roots, logs)
	}

	backend.awaitSeries(`up{service="jmx"} == 1`, `tomcat_request_count_total{service="jmx"} == 4`, `tomcat_error_count_total == 1`, `tomcat_thread_limit == 200`,
		`jvm_memory_used_bytes{service="jmx", jvm_memory_type="heap"} > 0`, `jvm_gc_duration_seconds_count{service="jmx"}`, `jvm_file_descriptor_limit > 0`,
		`jvm_memory_used_after_last_gc_bytes{service="jmx"}`, `jmx_java_lang_Memory_HeapMemoryUsage_used > 0`, `jmx_java_nio_BufferPool_Count{name="direct"}`)
	backend.awaitBoard("jolokia", "")
}
