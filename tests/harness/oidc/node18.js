// Debian 12 and Ubuntu 24.04 ship Node 18, which lacks a few functions that the provider calls.
// Import this before the provider is loaded. On a later Node it changes nothing.
import crypto from 'node:crypto';
import { register } from 'node:module';

globalThis.crypto ??= crypto.webcrypto;
globalThis.CryptoKey ??= crypto.webcrypto.CryptoKey;
URL.parse ??= (url, base) => (URL.canParse(url, base) ? new URL(url, base) : null);

// A built-in module cannot gain an export, so the provider's imports of it are sent to a stand-in.
if (!crypto.hash) {
  const inline = (source) => `data:text/javascript,${encodeURIComponent(source)}`;
  const withHash = inline(`
    import crypto from 'node:crypto';
    export * from 'node:crypto';
    export default crypto;
    export const hash = (name, data, encoding = 'hex') => crypto.createHash(name).update(data).digest(encoding);
  `);
  register(inline(`
    export const resolve = (name, context, next) =>
      next(name === 'node:crypto' && context.parentURL.includes('/oidc-provider/') ? "${withHash}" : name, context);
  `));
}
