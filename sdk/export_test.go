package sdk

import (
	"context"
	"maps"
	"net"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Dialer lets tests watch and break a client's connections.
func Dialer(dial func(context.Context, string, string) (net.Conn, error)) Option {
	return direct(func(c *config) { c.connection = append(c.connection, kgo.Dialer(dial)) })
}

// SettingNames lists the settings that are honoured.
func SettingNames() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(new(config).parsers())), func(name string) bool { return refused[name] != nil })
}

// Helpers of this package's tests that the outside tests need too.
var (
	SelfSigned = selfSigned
	WriteFile  = writeFile
)
