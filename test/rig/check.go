package rig

import (
	"context"
	"fmt"
	"reflect"

	"github.com/google/go-cmp/cmp"
)

// Must ends the test if there is an error.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Differs says how two values differ, or returns nil. A nil slice or map is not an empty one.
func Differs[V any](want, got V) error {
	if reflect.DeepEqual(want, got) || cmp.Equal(want, got) { // the first is far quicker on long slices
		return nil
	}
	return fmt.Errorf("(-want +got)\n%.3000s", cmp.Diff(want, got))
}

// Same ends the test if two values differ.
func Same[V any](t T, want, got V) {
	t.Helper()
	Must(t, Differs(want, got))
}

// Patiently returns a context that ends with the test, or after Patience.
func Patiently(t interface {
	Context() context.Context
	Cleanup(func())
}) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}
