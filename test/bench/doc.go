// Package bench measures Millrace beside Apache Kafka, for docs/performance.md. `make bench` runs it, on
// Linux. It fails only if something breaks, never because something is slow.
//
// BENCH_RUNS sets how many runs a median is taken of, 5 by default. With REWRITE_DOCS set, the tables and
// the plot in the manual are replaced.
package bench
