package topicconfig

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// MaxValueBytes caps a setting's value. Settings are copied into every intake object of their topic.
const MaxValueBytes = 4096

// Normalize returns a value as it is to be stored, or says what is wrong with it.
func (s *Setting) Normalize(value string) (string, error) {
	if len(value) > MaxValueBytes {
		return "", fmt.Errorf("the value is longer than %d bytes", MaxValueBytes)
	}
	value = strings.TrimSpace(value)
	switch s.Type {
	case Bool:
		value = strings.ToLower(value)
		return value, oneOf(value, []string{"true", "false"})
	case Int, Long:
		return s.normalizeInteger(value)
	case Double:
		if ratio, err := strconv.ParseFloat(value, 64); err != nil || math.IsNaN(ratio) || ratio < 0 || ratio > 1 {
			return "", fmt.Errorf("%q is not a number from 0 to 1", value)
		}
		return value, nil
	case List:
		var items []string
		for item := range strings.SplitSeq(value, ",") {
			if item = strings.TrimSpace(item); item == "" || slices.Contains(items, item) {
				continue
			}
			if err := oneOf(item, s.choices); err != nil {
				return "", err
			}
			items = append(items, item)
		}
		return strings.Join(items, ","), nil
	}
	if s.check != nil {
		return value, s.check(value)
	}
	return value, oneOf(value, s.choices)
}

func (s *Setting) normalizeInteger(value string) (string, error) {
	highest := s.max
	if highest == 0 {
		highest = math.MaxInt64
		if s.Type == Int {
			highest = math.MaxInt32
		}
	}
	n, err := strconv.ParseInt(value, 10, 64)
	if err != nil || n < s.min || n > highest {
		return "", fmt.Errorf("%q is not a whole number from %d to %d", value, s.min, highest)
	}
	return strconv.FormatInt(n, 10), nil
}

func oneOf(value string, choices []string) error {
	if len(choices) > 0 && !slices.Contains(choices, value) {
		return fmt.Errorf("%q is not one of %s", value, strings.Join(choices, ", "))
	}
	return nil
}

// Check finds settings that are valid each by itself but contradict one another.
func (v Values) Check() error {
	if v.MinCompactionLagMs > v.MaxCompactionLagMs {
		return errors.New("min.compaction.lag.ms is above max.compaction.lag.ms: lower the one or raise the other")
	}
	return nil
}
