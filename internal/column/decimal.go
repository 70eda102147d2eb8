package column

import (
	"errors"
	"math"
	"math/big"
)

// MaxPrecision is the most digits that Iceberg's decimals have.
const MaxPrecision = 38

var powersOfTen = func() (powers [MaxPrecision + 1]*big.Int) {
	for i := range powers {
		powers[i] = new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(i)), nil)
	}
	return powers
}()

// OfDigits makes a decimal.
func OfDigits(digits *big.Int, precision, scale uint8) Value {
	size := digits.BitLen()/8 + 1
	if digits.Sign() < 0 {
		digits = new(big.Int).Add(digits, new(big.Int).Lsh(big.NewInt(1), uint(8*size)))
	}
	return Value{Kind: Decimal, Precision: precision, Scale: scale, Bytes: digits.FillBytes(make([]byte, size))}
}

// Digits reads a big-endian two's complement.
func Digits(encoded []byte) *big.Int {
	digits := new(big.Int).SetBytes(encoded)
	if len(encoded) > 0 && encoded[0] >= 0x80 {
		digits.Sub(digits, new(big.Int).Lsh(big.NewInt(1), uint(8*len(encoded))))
	}
	return digits
}

// DecimalText writes a decimal that is too long for a column of its own kind.
func DecimalText(encoded []byte, scale int) []byte {
	return []byte(new(big.Rat).SetFrac(Digits(encoded), new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(scale)), nil)).FloatString(scale))
}

// DecimalBytes is the fewest that hold so many digits.
func DecimalBytes(precision uint8) int { return powersOfTen[precision].BitLen()/8 + 1 }

// rescale gives a decimal or an integer a column's precision and scale, if that loses nothing.
func (v *Value) rescale(precision, scale uint8) error {
	if v.Kind == Decimal && v.Scale == scale && float64(8*len(v.Bytes)-1) < float64(precision)*math.Log2(10) {
		return nil // it cannot have too many digits
	}
	digits, lost := big.NewInt(v.Int), new(big.Int)
	if v.Kind == Decimal {
		digits = Digits(v.Bytes)
	}
	if digits.Mul(digits, powersOfTen[scale]).QuoRem(digits, powersOfTen[v.Scale], lost); lost.Sign() != 0 || digits.CmpAbs(powersOfTen[precision]) >= 0 {
		return errors.New("it has more digits than its column")
	}
	fitted := OfDigits(digits, precision, scale)
	v.Kind, v.Precision, v.Scale, v.Bytes = Decimal, precision, scale, fitted.Bytes
	return nil
}
