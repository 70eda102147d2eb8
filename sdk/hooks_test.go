package sdk_test

import (
	"context"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/plugin/kotel"
	"github.com/twmb/franz-go/plugin/kprom"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/millrace/millrace/sdk"
	"github.com/millrace/millrace/test/rig"
)

func TestATraceGoesFromASendToTheHandler(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"AtLeastOnce", "AtMostOnce", "ExactlyOnce"} {
		t.Run(name, func(t *testing.T) {
			f := setup(t, 1)
			provider := sdktrace.NewTracerProvider()
			tracer := kotel.NewTracer(kotel.TracerProvider(provider), kotel.TracerPropagator(propagation.TraceContext{}))
			hooks := sdk.Hooks(kotel.NewKotel(kotel.WithTracer(tracer)).Hooks()...)

			request, span := provider.Tracer("test").Start(f.ctx, "request")
			request, answered := context.WithCancel(request)
			p := f.producer(hooks)
			p.SendAsync(request, message{Topic: f.topic}, nil)
			answered() // the record must leave all the same
			rig.Must(t, p.Close())

			type key struct{}
			f.ctx = context.WithValue(f.ctx, key{}, "the loop's")
			var seen notes
			rig.Must(t, loops[name](f, f.member(hooks, sdk.UntilEnd(), sdk.Workers(2, sdk.ByKey)), func(ctx context.Context, _ record) error {
				seen.add(trace.SpanContextFromContext(ctx).TraceID().String() + " " + ctx.Value(key{}).(string))
				return nil
			}))

			rig.Same(t, []string{span.SpanContext().TraceID().String() + " the loop's"}, seen.all())
		})
	}
}

func TestPrometheusMetricsOutliveAClientThatIsReplaced(t *testing.T) {
	f := setup(t, 1)
	registry := prometheus.NewRegistry()
	p := f.producer(sdk.BatchSize(1000), sdk.Hooks(kprom.NewMetrics("out", kprom.Registry(registry))))
	_, err := p.Send(f.ctx, message{Topic: f.topic, Value: strings.Repeat("beyond batch.size", 1000)})
	rig.Must(t, err)
	c := f.member(sdk.UntilEnd(), sdk.DeadLetters(f.newTopic(1, nil)), sdk.Hooks(kprom.NewMetrics("in", kprom.Registry(registry))))
	rig.Must(t, c.AtLeastOnce(f.ctx, func(context.Context, record) error { return errBoom }))

	f.eventually("both have counted the record", func() bool {
		families, err := registry.Gather()
		rig.Must(t, err)
		counted := map[string]float64{}
		for _, family := range families {
			counted[family.GetName()] = family.GetMetric()[0].GetCounter().GetValue()
		}
		return counted["out_produce_bytes_total"] > 17_000 && counted["in_fetch_bytes_total"] > 17_000
	})
}
