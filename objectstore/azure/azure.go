// Package azure adds Azure Blob Storage to [objectstore.Open]. Import it for that effect:
//
//	import _ "github.com/millrace/millrace/objectstore/azure"
//
// Its URL is azblob://container/prefix?account=NAME&endpoint=URL, and AZURE_STORAGE_ACCOUNT may name the account.
// It signs with AZURE_STORAGE_KEY if that is set, and otherwise uses DefaultAzureCredential.
package azure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/objectstore/internal/wire"
)

const (
	form        = "azblob://container/prefix?account=NAME"
	keyVariable = "AZURE_STORAGE_KEY"
)

// accountName keeps an account from making the host another's.
var accountName = regexp.MustCompile(`^[a-z0-9]{3,24}$`)

func init() {
	objectstore.Register("azblob", objectstore.Driver{Open: open, Form: form, Credentials: keyVariable, DeletesSingly: true})
}

func open(_ context.Context, u *url.URL, options objectstore.Options) (objectstore.Bucket, error) {
	query, err := wire.Parameters(u, "account", "endpoint")
	account := cmp.Or(query.Get("account"), options.AccessKey, os.Getenv("AZURE_STORAGE_ACCOUNT"))
	switch {
	case err != nil:
		return nil, err
	case u.Host == "" || u.Port() != "":
		return nil, errors.New("it names no container: write " + form)
	case !accountName.MatchString(account):
		return nil, errors.New("it names no valid storage account: add ?account=NAME, or set AZURE_STORAGE_ACCOUNT")
	case options.Encryption != "":
		return nil, errors.New("it encrypts every blob unasked: drop the encryption, and set any key of your own on the storage account")
	}
	b := new(bucket)
	if b.prefix, err = wire.KeyPrefix(u.Path); err != nil {
		return nil, err
	}
	endpoint, err := wire.Endpoint(query)
	if err != nil {
		return nil, err
	}
	transport, err := wire.Transport(options.CAFile, options.DateObserver)
	if err != nil {
		return nil, err
	}
	address := strings.TrimSuffix(cmp.Or(endpoint, "https://"+account+".blob.core.windows.net"), "/") + "/" + u.Host
	b.container, err = connect(address, account, cmp.Or(options.SecretKey, os.Getenv(keyVariable)), &container.ClientOptions{ClientOptions: azcore.ClientOptions{
		Transport: onlyFromAzure(transport), Retry: policy.RetryOptions{MaxRetries: -1}, PerCallPolicies: []policy.Policy{startFrom{}},
	}})
	return b, err
}

func connect(address, account, key string, options *container.ClientOptions) (*container.Client, error) {
	if key != "" {
		shared, err := container.NewSharedKeyCredential(account, key)
		if err != nil {
			return nil, fmt.Errorf("%w: %s is not base64: set it to one of the account's access keys", objectstore.ErrDenied, keyVariable)
		}
		return container.NewClientWithSharedKeyCredential(address, shared, options)
	}
	if strings.HasPrefix(address, "http://") {
		return nil, fmt.Errorf("%w: a token is sent only over TLS: write endpoint=https://, or set %s", objectstore.ErrDenied, keyVariable)
	}
	identity, err := azidentity.NewDefaultAzureCredential(nil)
	if err != nil {
		return nil, noToken(err)
	}
	return container.NewClient(address, tokens{identity}, options)
}

// tokens puts the library's page of reasons on one line.
type tokens struct{ azcore.TokenCredential }

func (t tokens) GetToken(ctx context.Context, options policy.TokenRequestOptions) (azcore.AccessToken, error) {
	token, err := t.TokenCredential.GetToken(ctx, options)
	if err != nil {
		err = noToken(err)
	}
	return token, err
}

func noToken(err error) error {
	return fmt.Errorf("got no token from Azure (%.400q): run under a managed or workload identity, or set %s", err.Error(), keyVariable)
}

// onlyFromAzure refuses a success from another server. The library would take any page for an empty listing.
func onlyFromAzure(send wire.RoundTripper) wire.RoundTripper {
	return func(request *http.Request) (*http.Response, error) {
		response, err := send(request)
		if err == nil && response.StatusCode/100 == 2 && response.Header.Get("X-Ms-Request-Id") == "" {
			_ = response.Body.Close()
			return nil, wire.NotTheStore(response.StatusCode)
		}
		return response, err
	}
}

// startFrom keys a context's first name to list, and adds it to the request. The library's flat listing drops
// that option, until a version that links Apache Arrow.
type startFrom struct{}

func (startFrom) Do(request *policy.Request) (*http.Response, error) {
	if name, set := request.Raw().Context().Value(startFrom{}).(string); set {
		request.Raw().URL.RawQuery += "&startFrom=" + strings.ReplaceAll(url.QueryEscape(name), "+", "%20")
	}
	return request.Next()
}
