package wire

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"slices"
	"strings"
)

// StagingFolder holds what is being written, where a store has no such place of its own. Listings leave it out.
const StagingFolder = ".staging"

// CheckName refuses what cannot be an object's name.
func CheckName(name string) error {
	if !fs.ValidPath(name) || name == "." || strings.ContainsAny(name, "\\\x00") || strings.HasPrefix(name, StagingFolder) {
		return fmt.Errorf("%w: %q is not a valid object name", ErrRejected, name)
	}
	return nil
}

// KeyPrefix turns a URL's path into what precedes every name: nothing, or a folder.
func KeyPrefix(path string) (string, error) {
	if path = strings.Trim(path, "/"); path == "" {
		return "", nil
	}
	if CheckName(path) != nil {
		return "", fmt.Errorf("the prefix %q has an empty part, or one that is . or ..: remove it", path)
	}
	return path + "/", nil
}

// Parameters returns u's query, and refuses a mistyped name rather than ignore it.
func Parameters(u *url.URL, known ...string) (url.Values, error) {
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return nil, errors.New("its parameters are malformed: write ?name=value&name=value")
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("unknown parameter %q: %s:// takes only %q", name, u.Scheme, known)
		}
	}
	return query, nil
}

// Endpoint returns the parameter of that name, if there is one.
func Endpoint(query url.Values) (string, error) {
	endpoint := query.Get("endpoint")
	if e, err := url.Parse(endpoint); endpoint != "" && (err != nil || e.Host == "" || e.User != nil || e.RawQuery != "" || e.Scheme != "http" && e.Scheme != "https") {
		return "", errors.New("its endpoint is malformed: write endpoint=https://host:port")
	}
	return endpoint, nil
}
