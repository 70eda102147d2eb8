package rig

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"strings"

	"github.com/parquet-go/parquet-go"
	"github.com/twmb/avro/ocf"
)

// TableRow is what a row says of its record.
type TableRow struct {
	Partition int32  `parquet:"partition"`
	Offset    int64  `parquet:"offset"`
	Key       []byte `parquet:"key,optional"`
	Value     []byte `parquet:"value,optional"`
	Error     string `parquet:"error,optional"`
	Tombstone bool   `parquet:"tombstone"`
}

// ReadTable reads a table as a reader by path would, with none of the code that wrote it. get takes an object's name in the bucket.
func ReadTable(location string, get func(name string) ([]byte, error)) (rows []TableRow, err error) {
	read := func(location string) (data []byte) {
		if err == nil {
			data, err = get(location[strings.LastIndex(location, "tables/"):])
		}
		return data
	}
	var metadata struct {
		Snapshots []struct {
			List string `json:"manifest-list"`
		}
	}
	if text := read(location + "/metadata/v" + string(read(location+"/metadata/version-hint.text")) + ".metadata.json"); err == nil {
		err = json.Unmarshal(text, &metadata)
	}
	entries := func(location string) (all []map[string]any) {
		r, failure := ocf.NewReader(bytes.NewReader(read(location)))
		for failure == nil {
			var entry map[string]any
			if failure = r.Decode(&entry); failure == nil {
				all = append(all, entry)
			}
		}
		if err == nil && !errors.Is(failure, io.EOF) {
			err = failure
		}
		return all
	}
	if err != nil {
		return nil, err
	}
	for _, manifest := range entries(metadata.Snapshots[len(metadata.Snapshots)-1].List) {
		for _, entry := range entries(manifest["manifest_path"].(string)) {
			file := read(entry["data_file"].(map[string]any)["file_path"].(string))
			if err != nil {
				return nil, err
			}
			var found []struct {
				About TableRow `parquet:"_kafka"`
			}
			found, err = parquet.Read[struct {
				About TableRow `parquet:"_kafka"`
			}](bytes.NewReader(file), int64(len(file)))
			for _, row := range found {
				rows = append(rows, row.About)
			}
		}
	}
	return rows, err
}
