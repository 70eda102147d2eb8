// Package groups tests consumer groups and the admin API from outside: with Kafka's own tools, with
// kcat, and while agents are killed. Those tests need the build tag "servers". Its benchmarks need only Go.
package groups
