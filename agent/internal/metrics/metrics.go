// Package metrics holds an agent's Prometheus metrics. Their names are offered to outside programs,
// and no label takes its values from a client without a bound.
package metrics

import (
	"context"
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/millrace/millrace/objectstore"
)

// Metrics is one agent's. Each agent has a registry of its own, so that several can share a process.
type Metrics struct {
	Registry *prometheus.Registry

	Connections             prometheus.Gauge
	Requests, RequestErrors *prometheus.CounterVec
	RequestSeconds          *prometheus.HistogramVec

	Topics                                       Topics
	producedBytes, producedRecords, fetchedBytes prometheus.Counter
	DeadLetters                                  prometheus.Counter
	CrossZoneBytes                               prometheus.Counter
	// The stages of a write. Acknowledge is all three, from a request's arrival to its answer.
	Linger, Upload, Commit, Acknowledge prometheus.Observer
	Flushes, FailedFlushes, Hedges      prometheus.Counter
	QuickFlushes                        prometheus.Counter
	QuickBytes                          *prometheus.CounterVec

	CacheHits, CacheMisses, DamagedReads prometheus.Counter

	bucketRequests, bucketErrors, bucketBytes *prometheus.CounterVec
	bucketSeconds                             *prometheus.HistogramVec
}

var latencyBounds = [...]float64{.001, .0025, .005, .01, .025, .05, .075, .1, .15, .25, .5, 1, 2.5, 5, 10, 30}

// New returns metrics at zero.
func New() *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	with := promauto.With(registry)
	counters := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	counter := func(name, help string) prometheus.Counter { return counters(name, help).WithLabelValues() }
	seconds := func(name, help, label string) *prometheus.HistogramVec {
		return with.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: latencyBounds[:]}, []string{label})
	}
	stages := seconds("millrace_write_stage_seconds", "Time that writes spend in each stage; acknowledge is all of them.", "stage")
	m := &Metrics{
		Registry:       registry,
		Topics:         Topics{usage: map[uint32]Usage{}},
		Connections:    with.NewGauge(prometheus.GaugeOpts{Name: "millrace_connections", Help: "Open Kafka connections."}),
		Requests:       counters("millrace_requests_total", "Kafka requests read.", "api"),
		RequestErrors:  counters("millrace_request_errors_total", "Error codes in answers, one for each partition or other part that has one.", "api", "code"),
		RequestSeconds: seconds("millrace_request_seconds", "Time from reading a Kafka request to answering it, long polls included.", "api"),

		producedBytes:   counter("millrace_produced_bytes_total", "Bytes of record batches that this agent wrote."),
		producedRecords: counter("millrace_produced_records_total", "Records that this agent wrote."),
		DeadLetters:     counter("millrace_dead_letters_total", "Records of share groups that this agent wrote to dead-letter topics."),
		fetchedBytes:    counter("millrace_fetched_bytes_total", "Bytes of record batches that this agent served."),
		CrossZoneBytes:  counter("millrace_cross_zone_bytes_total", "Bytes of records to and from clients known to be in another zone."),
		Linger:          stages.WithLabelValues("linger"),
		Upload:          stages.WithLabelValues("upload"),
		Commit:          stages.WithLabelValues("commit"),
		Acknowledge:     stages.WithLabelValues("acknowledge"),
		Flushes:         counter("millrace_flushes_total", "Intake objects begun."),
		FailedFlushes:   counter("millrace_flush_failures_total", "Intake objects that could not be uploaded or committed."),
		Hedges:          counter("millrace_hedged_uploads_total", "Uploads sent a second time because the first was slow."),

		QuickFlushes: counter("millrace_quick_flushes_total", "Flushes that went into etcd with their entries."),
		QuickBytes:   counters("millrace_quick_bytes_total", "Bytes of record batches for quick topics, by the way that they went, and why if it was the bucket's.", "way", "reason"),

		CacheHits:    counter("millrace_cache_hits_total", "Reads answered from the cache."),
		CacheMisses:  counter("millrace_cache_misses_total", "Reads that went to the bucket."),
		DamagedReads: counter("millrace_damaged_reads_total", "Reads that found an object damaged or missing."),

		bucketRequests: counters("millrace_bucket_requests_total", "Requests to the bucket, retries included.", "operation"),
		bucketErrors:   counters("millrace_bucket_errors_total", "Requests to the bucket that failed.", "operation"),
		bucketBytes:    counters("millrace_bucket_bytes_total", "Bytes sent to or received from the bucket.", "operation"),
		bucketSeconds:  seconds("millrace_bucket_request_seconds", "Time that requests to the bucket take.", "operation"),
	}
	for _, op := range []objectstore.Operation{objectstore.OpPut, objectstore.OpGet, objectstore.OpList, objectstore.OpDelete} {
		for _, counters := range []*prometheus.CounterVec{m.bucketRequests, m.bucketErrors, m.bucketBytes} {
			counters.WithLabelValues(string(op))
		}
	}
	m.QuickBytes.WithLabelValues("etcd", "")
	return m
}

// ObserveBucket is an objectstore.Observer.
func (m *Metrics) ObserveBucket(op objectstore.Operation, bytes int64, took time.Duration, err error) {
	label := string(op)
	m.bucketRequests.WithLabelValues(label).Inc()
	m.bucketBytes.WithLabelValues(label).Add(float64(max(bytes, 0)))
	m.bucketSeconds.WithLabelValues(label).Observe(took.Seconds())
	if IsOutage(err) {
		m.bucketErrors.WithLabelValues(label).Inc()
	}
}

// IsOutage reports whether a bucket's error is a failure, rather than an answer or the caller's own doing.
func IsOutage(err error) bool {
	return err != nil && !errors.Is(err, objectstore.ErrNotFound) && !errors.Is(err, objectstore.ErrExists) && !errors.Is(err, context.Canceled)
}

// Gauge adds a gauge whose value is read at each scrape.
func (m *Metrics) Gauge(name, help string, value func() float64) {
	m.Registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, value))
}

// Counter adds a counter whose value is read at each scrape.
func (m *Metrics) Counter(name, help string, value func() float64) {
	m.Registry.MustRegister(prometheus.NewCounterFunc(prometheus.CounterOpts{Name: name, Help: help}, value))
}
