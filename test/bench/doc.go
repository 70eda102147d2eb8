// Package bench measures Millrace beside Apache Kafka, for docs/performance.md. `make bench` runs it, on
// Linux. It fails only if something breaks, never because something is slow.
//
// With REWRITE_DOCS set, the tables and the plot in the manual are replaced.
package bench
