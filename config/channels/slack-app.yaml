# Paste this at https://api.slack.com/apps, under "Create New App", "From a manifest".
display_information:
  name: Clawgate
features:
  app_home:
    messages_tab_enabled: true
    messages_tab_read_only_enabled: false
  bot_user:
    display_name: Clawgate
oauth_config:
  scopes:
    bot: ["app_mentions:read", "chat:write", "im:history", "reactions:write", "users:read"]
settings:
  socket_mode_enabled: true
  event_subscriptions:
    bot_events: [app_mention, message.im]
