package table

import (
	"cmp"
	"net/url"
	"strings"
)

// Store is a bucket as readers of tables know it.
type Store struct {
	URL string
	// Endpoint is set for an S3 that is not Amazon's.
	Endpoint, Region string
}

// StoreAt takes a URL that objectstore.Open has taken.
func StoreAt(storeURL string) (s Store) {
	u, _ := url.Parse(storeURL)
	query, path := u.Query(), strings.TrimSuffix(u.Path, "/")
	switch s.URL = u.Scheme + "://" + u.Host + path; u.Scheme {
	case "s3":
		s.Endpoint, s.Region = query.Get("endpoint"), query.Get("region")
	case "minio":
		s = Store{"s3:/" + path, "https://" + u.Host, cmp.Or(query.Get("region"), "us-east-1")}
		if query.Get("tls") == "false" {
			s.Endpoint = "http://" + u.Host
		}
	case "azblob":
		s.URL = "abfss://" + u.Host + "@" + query.Get("account") + ".dfs.core.windows.net" + path
	}
	return s
}

// Properties are what a catalog tells its clients, so that only credentials are left to them.
func (s Store) Properties() map[string]string {
	properties := map[string]string{}
	if s.Endpoint != "" {
		properties["s3.endpoint"], properties["s3.path-style-access"] = s.Endpoint, "true"
	}
	if s.Region != "" {
		properties["s3.region"], properties["client.region"] = s.Region, s.Region
	}
	return properties
}
