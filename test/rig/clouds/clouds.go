// Package clouds starts the emulators of Google's and Azure's stores. It stands apart from package rig, so that
// other tests do not link those libraries.
package clouds

import (
	"context"
	"net"
	"os"
	"path/filepath"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

	_ "github.com/millrace/millrace/objectstore/azure" // so that tests can open what they start
	_ "github.com/millrace/millrace/objectstore/gcs"
	"github.com/millrace/millrace/test/rig"
)

// Store is a running emulator, which holds one empty bucket named rig.Bucket. Addr is its host:port.
type Store struct {
	Addr string
	// URL returns the value for --store that reaches a prefix at addr, which may be a proxy's.
	URL func(addr, prefix string) string
}

// Start holds the function that starts each emulator, by its scheme.
var Start = map[string]func(rig.T) Store{"gs": startGCS, "azblob": startAzurite}

func startGCS(t rig.T) Store {
	t.Helper()
	addr, data := rig.FreeAddr(t), t.TempDir()
	host, port, _ := net.SplitHostPort(addr)
	rig.Must(t, os.Mkdir(filepath.Join(data, rig.Bucket), 0o700))
	rig.Start(t, "fake-gcs-server", rig.Command(t, "fake-gcs-server", "-scheme", "http", "-host", host, "-port", port,
		"-backend", "memory", "-data", data, "-log-level", "error"), rig.Listens(addr))
	return Store{addr, func(addr, prefix string) string {
		return "gs://" + rig.Bucket + "/" + prefix + "?endpoint=http://" + addr
	}}
}

func startAzurite(t rig.T) Store {
	t.Helper()
	addr := rig.FreeAddr(t)
	host, port, _ := net.SplitHostPort(addr)
	cmd := rig.Command(t, filepath.Join(rig.ToolsDir(), "azurite", "node_modules", ".bin", "azurite-blob"),
		"--blobHost", host, "--blobPort", port, "--inMemoryPersistence", "--silent", "--skipApiVersionCheck", "--disableTelemetry")
	cmd.Dir, cmd.Env = t.TempDir(), append(cmd.Env, "AZURITE_ACCOUNTS="+rig.AzureAccount+":"+rig.AzureKey)
	rig.Start(t, "azurite", cmd, rig.Listens(addr))
	key, err := container.NewSharedKeyCredential(rig.AzureAccount, rig.AzureKey)
	rig.Must(t, err)
	client, err := container.NewClientWithSharedKeyCredential("http://"+addr+"/"+rig.AzureAccount+"/"+rig.Bucket, key, nil)
	rig.Must(t, err)
	_, err = client.Create(context.Background(), nil)
	rig.Must(t, err)
	return Store{addr, func(addr, prefix string) string {
		return "azblob://" + rig.Bucket + "/" + prefix + "?account=" + rig.AzureAccount + "&endpoint=http://" + addr + "/" + rig.AzureAccount
	}}
}
