package budget

import (
	"testing"
	"testing/synctest"
)

func TestBuffersFitAndWasteLittle(t *testing.T) {
	for n := minPooledBytes; n < 64<<20; n += n/7 + 1 {
		for _, size := range []int{n, cap(Buffer(n)), cap(Buffer(n)) + 1} {
			buffer := Buffer(size)
			if len(buffer) != 0 || cap(buffer) < size || cap(buffer) > size+size/4 {
				t.Fatalf("a buffer for %d bytes has length %d and room for %d", size, len(buffer), cap(buffer))
			}
			Recycle(append(buffer, 1))
		}
	}
}

func TestMoreThanTheWholeWaitsForTheWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(10)
		release, _ := b.Take(t.Context(), 1)
		go func() { _, _ = b.Take(t.Context(), 1000) }()
		if synctest.Wait(); !b.Contended() || b.Used() != 1 {
			t.Fatalf("%d bytes are in use while the large one should wait", b.Used())
		}
		release()
		if synctest.Wait(); b.Contended() || b.Used() != 10 {
			t.Fatalf("%d bytes are in use once it has its turn", b.Used())
		}
	})
}

func TestSmallAmountsPassLargeOnesThatWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewWithReserve(8*smallBytes, smallBytes)
		var allowance Allowance
		first, told := allowance.NewTab(), false
		_ = first.Charge(t.Context(), b, 1<<40)
		first.WhenContended(func() { told = true })
		go func() { _, _ = b.Take(t.Context(), smallBytes+1) }()
		if synctest.Wait(); !told || !first.Budgets().Contended() {
			t.Fatal("the holder is not told of one who waits")
		}
		_ = allowance.NewTab().Charge(t.Context(), b, smallBytes)     // from the reserve
		_ = allowance.NewTab().Charge(t.Context(), b, AllowanceBytes) // though the budget is spent
		first.Settle()
		if synctest.Wait(); b.Contended() || b.Used() != 2*smallBytes+1 {
			t.Fatalf("%d bytes are in use at the end", b.Used())
		}
	})
}
