permit (principal in Role::"operator", action == Action::"Describe", resource);

permit (
  principal in Role::"operator",
  action in [Action::"Create", Action::"Alter", Action::"Delete", Action::"Read", Action::"Write"],
  resource is Topic
);

permit (
  principal in Role::"operator",
  action in [Action::"Create", Action::"Alter", Action::"Delete", Action::"Read"],
  resource is Group
);

permit (
  principal in Role::"operator",
  action in [Action::"Create", Action::"Alter", Action::"Delete", Action::"Read", Action::"Write"],
  resource is Subject
);

// A connector also needs the rights to its topics, and an address that an administrator has allowed.
permit (
  principal in Role::"operator",
  action in [Action::"Create", Action::"Alter", Action::"Delete"],
  resource is Connector
);

// Only at creation: changing tags later could lift a forbid that rests on them.
permit (principal in Role::"operator", action == Action::"Tag", resource)
when { context.creating };
