// Package rooms holds the rules for which part of the code may import which. docs/architecture.md says
// what each part is for.
package rooms
