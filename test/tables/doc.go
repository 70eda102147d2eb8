// Package tables has pyiceberg and DuckDB read the tables of real agents, under the build tag servers.
package tables
