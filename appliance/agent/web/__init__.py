"""The browser client: static files that talk to the Runtime API, for `appliance agent web` and for the console.

To embed it:

1. Mount `views.ROUTES` beside the Runtime API: `application(views.ROUTES)`. They are all GET, and all tell no more
   than `GET /v1/threads/{id}` does. `/v1/threads/{id}/view` is a stream of server-sent events.
2. Serve the files of `page.STATIC` in one folder of the page's own origin.
3. Answer with `page.page(...)`, a whole document. It needs `script-src`, `style-src`, `img-src` and `connect-src` to
   be `'self'`, and nothing else. It sends the origin's cookies and `Origin`, and no header of its own.

The address's fragment names the open thread, so `PAGE#thr_...` links to one. Besides `views.ROUTES` the client calls
`/v1/threads` and what is below it, `/v1/approvals/{id}`, `/v1/usage` and `DELETE /v1/sessions/{id}`.
"""
