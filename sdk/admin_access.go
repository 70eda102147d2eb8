package sdk

import (
	"cmp"
	"context"
	"encoding"
	"errors"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// scramIterations is twice the least that Kafka allows. A client pays it on every connection.
const scramIterations = 8192

var scramMechanisms = map[Mechanism]kadm.ScramMechanism{ScramSHA256: kadm.ScramSha256, ScramSHA512: kadm.ScramSha512}

// User is a user who can log in with a password.
type User struct {
	Name       string      `json:"name"`
	Mechanisms []Mechanism `json:"mechanisms"`
}

// Users lists the users, by name.
func (a *Admin) Users(ctx context.Context) ([]User, error) {
	const op = "list users"
	req := kmsg.NewPtrDescribeUserSCRAMCredentialsRequest()
	req.Users = []kmsg.DescribeUserSCRAMCredentialsRequestUser{} // null also means all, but Kafka fails to send a refusal of it
	resp, err := req.RequestWith(ctx, a.client)
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if err != nil {
		return nil, wrap(op, err)
	}
	users := []User{}
	for _, result := range resp.Results {
		if result.ErrorCode != 0 {
			return nil, wrap(op, kerr.ErrorForCode(result.ErrorCode))
		}
		user := User{Name: result.User}
		for _, credential := range result.CredentialInfos {
			user.Mechanisms = append(user.Mechanisms, Mechanism(kadm.ScramMechanism(credential.Mechanism).String()))
		}
		slices.Sort(user.Mechanisms)
		users = append(users, user)
	}
	slices.SortFunc(users, func(a, b User) int { return cmp.Compare(a.Name, b.Name) })
	return users, nil
}

// SetPassword creates a user or changes the password, for both SCRAM mechanisms
// so that no old password stays valid. Only salted hashes leave the client.
func (a *Admin) SetPassword(ctx context.Context, user, password string) error {
	if user == "" || password == "" {
		return configError("a user needs a name and a password")
	}
	for _, mechanism := range scramMechanisms { // Kafka takes one change to a user per request
		upsert := kadm.UpsertSCRAM{User: user, Mechanism: mechanism, Iterations: scramIterations, Password: password}
		altered, err := a.kadm.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{upsert})
		if err = cmp.Or(err, altered[user].Err); err != nil {
			return brokerError("set the password of "+user, err, altered[user].ErrMessage)
		}
	}
	return nil
}

// DeleteUser removes a user's passwords. ACLs that name the user stay.
func (a *Admin) DeleteUser(ctx context.Context, user string) error {
	result := failure("user "+user, ErrNotFound, "it does not exist")
	for _, mechanism := range scramMechanisms {
		altered, err := a.kadm.AlterUserSCRAMs(ctx, []kadm.DeleteSCRAM{{User: user, Mechanism: mechanism}}, nil)
		if err = cmp.Or(err, altered[user].Err); err == nil {
			result = nil
		} else if !errors.Is(err, kerr.ResourceNotFound) {
			return brokerError("delete user "+user, err, altered[user].ErrMessage)
		}
	}
	return result
}

// ACL allows or denies one operation, in the words of Kafka, whatever their case.
// As a filter, its empty fields match anything.
type ACL struct {
	// Principal is "User:" and a name, or "User:*".
	Principal string `json:"principal"`
	// Host is the client's IP address. The default is "*".
	Host string `json:"host"`
	// Resource is "topic", "group", "transactional_id" or "cluster".
	Resource string `json:"resource"`
	// Name is the resource's name, or "*". The cluster's is "kafka-cluster".
	Name string `json:"name"`
	// Pattern is "literal", the default, or "prefixed".
	Pattern string `json:"pattern"`
	// Operation is "read", "write", "describe", "all" and so on.
	Operation string `json:"operation"`
	// Permission is "allow", the default, or "deny".
	Permission string `json:"permission"`
}

// filter reads an ACL's words, taking "any" for those left empty.
func (acl ACL) filter() (kmsg.DeleteACLsRequestFilter, error) {
	optional := func(text string) *string {
		if text == "" {
			return nil
		}
		return &text
	}
	f := kmsg.DeleteACLsRequestFilter{Principal: optional(acl.Principal), Host: optional(acl.Host), ResourceName: optional(acl.Name)}
	for _, field := range []struct {
		what, word string
		into       interface {
			encoding.TextUnmarshaler
			String() string
		}
	}{
		{"resource", acl.Resource, &f.ResourceType}, {"pattern", acl.Pattern, &f.ResourcePatternType},
		{"operation", acl.Operation, &f.Operation}, {"permission", acl.Permission, &f.PermissionType},
	} {
		if err := field.into.UnmarshalText([]byte(cmp.Or(field.word, "any"))); err != nil || field.into.String() == "UNKNOWN" {
			return f, configError("%q is not an ACL %s", field.word, field.what)
		}
	}
	return f, nil
}

func describedACL(principal, host string, resource kmsg.ACLResourceType, name string, pattern kmsg.ACLResourcePatternType,
	operation kmsg.ACLOperation, permission kmsg.ACLPermissionType,
) ACL {
	lower := strings.ToLower
	return ACL{principal, host, lower(resource.String()), name, lower(pattern.String()), lower(operation.String()), lower(permission.String())}
}

func sortACLs(acls []ACL) []ACL {
	fields := func(a ACL) []string {
		return []string{a.Principal, a.Resource, a.Name, a.Pattern, a.Operation, a.Host, a.Permission}
	}
	slices.SortFunc(acls, func(a, b ACL) int { return slices.Compare(fields(a), fields(b)) })
	return acls
}

// CreateACLs adds ACLs. One that exists already is left as it is.
func (a *Admin) CreateACLs(ctx context.Context, acls ...ACL) error {
	req := kmsg.NewPtrCreateACLsRequest()
	for _, acl := range acls {
		if acl.Principal == "" || acl.Resource == "" || acl.Name == "" || acl.Operation == "" {
			return configError("an ACL needs a principal, a resource, a name and an operation")
		}
		acl.Pattern, acl.Permission = cmp.Or(acl.Pattern, "literal"), cmp.Or(acl.Permission, "allow")
		f, err := acl.filter()
		if err != nil {
			return err
		}
		req.Creations = append(req.Creations, kmsg.CreateACLsRequestCreation{
			ResourceType: f.ResourceType, ResourceName: acl.Name, ResourcePatternType: f.ResourcePatternType,
			Principal: acl.Principal, Host: cmp.Or(acl.Host, "*"), Operation: f.Operation, PermissionType: f.PermissionType,
		})
	}
	resp, err := req.RequestWith(ctx, a.client)
	if err != nil {
		return wrap("create ACLs", err)
	}
	for _, result := range resp.Results {
		if result.ErrorCode != 0 {
			return aclError("create ACLs", result.ErrorCode, result.ErrorMessage)
		}
	}
	return nil
}

// ACLs lists the ACLs that match a filter.
func (a *Admin) ACLs(ctx context.Context, filter ACL) ([]ACL, error) {
	f, err := filter.filter()
	if err != nil {
		return nil, err
	}
	req := kmsg.NewPtrDescribeACLsRequest()
	req.ResourceType, req.ResourceName, req.ResourcePatternType = f.ResourceType, f.ResourceName, f.ResourcePatternType
	req.Principal, req.Host, req.Operation, req.PermissionType = f.Principal, f.Host, f.Operation, f.PermissionType
	resp, err := req.RequestWith(ctx, a.client)
	if err != nil {
		return nil, wrap("list ACLs", err)
	}
	acls := []ACL{}
	for _, r := range resp.Resources {
		for _, e := range r.ACLs {
			acls = append(acls, describedACL(e.Principal, e.Host, r.ResourceType, r.ResourceName, r.ResourcePatternType, e.Operation, e.PermissionType))
		}
	}
	return sortACLs(acls), aclError("list ACLs", resp.ErrorCode, resp.ErrorMessage)
}

// DeleteACLs deletes the ACLs that match any of the filters, and returns them.
// An empty filter is refused, since it would match them all.
func (a *Admin) DeleteACLs(ctx context.Context, filters ...ACL) ([]ACL, error) {
	const op = "delete ACLs"
	req := kmsg.NewPtrDeleteACLsRequest()
	for _, filter := range filters {
		if filter == (ACL{}) {
			return nil, configError("an empty filter would delete every ACL")
		}
		f, err := filter.filter()
		if err != nil {
			return nil, err
		}
		req.Filters = append(req.Filters, f)
	}
	resp, err := req.RequestWith(ctx, a.client)
	if err != nil {
		return nil, wrap(op, err)
	}
	acls := []ACL{}
	for _, result := range resp.Results {
		err = cmp.Or(err, aclError(op, result.ErrorCode, result.ErrorMessage))
		for _, e := range result.MatchingACLs {
			if err = cmp.Or(err, aclError(op, e.ErrorCode, e.ErrorMessage)); e.ErrorCode == 0 {
				acls = append(acls, describedACL(e.Principal, e.Host, e.ResourceType, e.ResourceName, e.ResourcePatternType, e.Operation, e.PermissionType))
			}
		}
	}
	return sortACLs(acls), err
}

func aclError(op string, code int16, message *string) error {
	if code == kerr.ClusterAuthorizationFailed.Code {
		message = nil // Kafka's is a dump of the whole request
	}
	return brokerError(op, kerr.ErrorForCode(code), deref(message))
}
