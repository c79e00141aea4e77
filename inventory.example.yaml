# The inventory says what to install and where: sudo ./install.sh -i inventory.yaml
#
# Every key is optional. A line that is not commented out shows the default; the others are examples.
# What is stated here is pinned by the operator, and a rerun leaves all other changes alone.
# Paths, but for those under `tls`, are on the machine that runs the installer, and a relative one starts at this
# file's folder.

# Where to install: `localhost` for this machine, or [USER@]HOST[:PORT] over ssh, as root or with passwordless
# sudo. Each host becomes an appliance of its own.
hosts:
  - localhost
  # - ops@appliance.example.com:2222

# The console's name. Editors and previews get the names directly below it. It can change later.
domain: appliance.localhost

# Where the front door listens. A name under localhost gets 127.0.0.1 and port 8443. Any other gets every address,
# port 443, and a redirect on port 80.
door:
  # listen: [10.0.0.5, "fd00::5"]  # or "*"
  # https_port: 443
  # http_port: 80  # or off

  # The addresses of a proxy of yours that ends TLS on port 443. Only its forwarded headers are believed. The door
  # then listens on port 8443 alone.
  # front_end: [10.0.0.0/28]

# Where the certificate comes from. Default: a CA that is made for this domain. Paths here are on the host.
tls:
  # Your own, for the domain and *.DOMAIN. The files are read again every few seconds.
  # certificate: /etc/ssl/appliance/fullchain.pem
  # key: /etc/ssl/appliance/privkey.pem

  # Or by ACME, which accepts the CA's terms for you. Without `dns` it covers the console alone, through port 80.
  # acme:
  #   email: ops@example.com
  #   server: https://ca.example.com/acme/directory  # default: Let's Encrypt
  #   dns: route53
  #   secrets: /root/dns.env  # the provider's NAME=VALUE lines, readable by root alone
  #   resolvers: [192.0.2.53]  # where the proof is looked up; default: the host's own

organisations:
  - name: default
    # Settings that admins may tighten and not loosen. Keys may be dotted or nested.
    # policy:
    #   profile: guarded
    #   egress.mode: deny
    #   model.budget_usd: 2000
    #   model.allow: [anthropic/*, openai/gpt-5*, local/*]
    #
    # The keys whose risk you accept. Pinning attach.enabled to true needs this.
    # accept_risk: [attach.enabled]
    #
    # Hosts that workspaces may reach, beside the presets: HOST, "*.HOST" or HOST:PORT. Quote a leading *.
    # allow: [docs.example.com, "*.cdn.example.com", "db.example.com:5432"]
    #
    # Hosts that they may never reach, whatever else allows them.
    # deny: [uploads.cdn.example.com]
    #
    # The roles are member (the default), admin and auditor.
    # members:
    #   - {email: ada@example.com, role: admin}
    #   - {email: dev@example.com}
    #
    # Model servers beside Anthropic, OpenAI and Gemini. One that wants a key gets the credential `model-NAME`.
    # endpoints:
    #   local: http://10.20.0.5:8000/v1
    #   router: {url: "https://openrouter.ai/api/v1", priced_as: openrouter}
    #
    # Secrets for the host's credential store. Each is read from a file and never written here.
    # credentials:
    #   anthropic: {file: secrets/anthropic.key}

network:
  # Where the egress proxy looks names up: ADDRESS or ADDRESS:PORT. Default: the host's own resolvers.
  # resolvers: [10.0.0.53, "10.0.1.53:5353"]

  # PEM files with CAs to trust beside the host's own, in workspaces and for the installer's downloads.
  # extra_cas: [company-ca.pem]

  # Private ranges that an allowed name may resolve to. Registry mirrors need no entry.
  # private_destinations: [10.20.0.0/16]

  # A company proxy that workspace traffic and the installer's downloads leave through, and the hosts that are
  # reached without it. If it wants a login, give each organisation a `proxy` credential holding user:password.
  # proxy: http://proxy.example.com:3128
  # no_proxy: ["*.corp.example.com"]

storage:
  # The space set aside for all workspaces: at least 4G. It can grow later, and not shrink.
  # Default: what it is now, or at first half the free disk, up to 200G. Sizes take K, M, G or T, in powers of 1024.
  # pool_size: 100G
  # The most that each organisation's cache of packages may hold. It lies outside the pool.
  package_cache: 5G

record:
  # Disk space that is set aside for each organisation's events, for when the disk is otherwise full.
  reserve: 64M

  # Drop events once they are this old: at least 32d. Default: nothing is ever dropped.
  # retention: 400d

  # Collectors that get every event: syslog over TLS, or a webhook. Default: nothing leaves the host.
  # forward:
  #   siem: tls://siem.example.com:6514
  #   lake: https://logs.example.com/ingest

# What each workspace may use.
workspaces:
  memory: 4G
  cpus: 2
  processes: 4096
  disk: 20G  # at least 512M
  io: 500M  # a second
  connections: 1024
  connections_per_second: 100

egress:
  # The presets that every organisation starts with. Also built in: vscode and jetbrains.
  default_presets: [npm, pypi, apt, open-vsx]

  # Presets of your own. One named npm, pypi or apt replaces the hosts that the installer would find.
  # presets:
  #   docs: [docs.example.com, "*.wiki.example.com"]

# The mirrors that the image's clients use. Default: those that the host's own pip, npm and apt use.
# Workspaces can read these addresses, so they must hold no login.
mirrors:
  # pip: https://mirror.example.com/pypi/simple
  # npm: https://mirror.example.com/npm
  # apt: https://mirror.example.com/debian
  # apt_security: https://mirror.example.com/debian-security

  # The conda-forge channel, which VS Code and the client's Python come from. Default: conda-forge itself.
  # The client's installer names it to anyone who asks, unless it seems to hold a token.
  # conda: https://mirror.example.com/conda-forge

models:
  # Dollars for a million tokens, in place of the price library's. Also: cache_read, cache_write, long_cache_write,
  # input_audio, output_audio, output_image, and search for a thousand searches.
  # prices: {local/*: {input: 0, output: 0}, anthropic/claude-sonnet-5: {input: 2.4, output: 12, cache_read: 0.24}}

# Deny inbound traffic other than ssh and the front door's, let sshd take keys only, and install security updates daily.
# The installer refuses if you would be locked out.
harden: false
