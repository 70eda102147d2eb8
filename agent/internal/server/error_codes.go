package server

import (
	"reflect"
	"strings"
	"sync"
)

// codeFields holds, for each struct of a response, the fields that are error codes or may hold some.
var codeFields sync.Map

func fieldsWithCodes(t reflect.Type) []int {
	if known, ok := codeFields.Load(t); ok {
		return known.([]int)
	}
	var fields []int
	for i := range t.NumField() {
		switch field := t.Field(i); {
		case field.Type.Kind() == reflect.Int16 && strings.HasSuffix(field.Name, "ErrorCode"),
			field.Type.Kind() == reflect.Slice && field.Type.Elem().Kind() == reflect.Struct && len(fieldsWithCodes(field.Type.Elem())) > 0:
			fields = append(fields, i)
		}
	}
	codeFields.Store(t, fields)
	return fields
}

// eachErrorCode calls found for each code in a response's struct, at any depth, that is not zero.
func eachErrorCode(response reflect.Value, fields []int, found func(code int16)) {
	for _, i := range fields {
		if field := response.Field(i); field.Kind() == reflect.Slice {
			for j, inner := 0, fieldsWithCodes(field.Type().Elem()); j < field.Len(); j++ {
				eachErrorCode(field.Index(j), inner, found)
			}
		} else if code := int16(field.Int()); code != 0 {
			found(code)
		}
	}
}
