// Package surface has only tests. They compare what users and other releases can depend on
// with the records in testdata, one for each release, and check that imports point one way.
package surface
