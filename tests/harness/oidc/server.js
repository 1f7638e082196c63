// node server.js PORT ACCOUNTS_FILE id_token|userinfo
import { createPrivateKey, generateKeyPairSync, randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import './node18.js';

const { Provider } = await import('oidc-provider');

const [port, accountsFile, claimsAt] = process.argv.slice(2);
// Node can deadlock in exporting a key object that it has just generated, so the key is asked for as text.
const pem = { type: 'pkcs8', format: 'pem' };
const privateKey = createPrivateKey(generateKeyPairSync('rsa', { modulusLength: 2048, privateKeyEncoding: pem }).privateKey);

const provider = new Provider(`http://127.0.0.1:${port}`, {
  jwks: { keys: [privateKey.export({ format: 'jwk' })] },
  cookies: { keys: [randomUUID()] },
  claims: {
    openid: ['sub'],
    email: ['email', 'email_verified'],
    profile: ['name', 'preferred_username', 'hd', 'roles', '_claim_names', '_claim_sources'],
    groups: ['groups'],
  },
  conformIdTokenClaims: claimsAt === 'userinfo',
  pkce: { required: () => true },
  features: { registration: { enabled: true } },
  // Read each time, so that a test can change an account while the provider runs.
  findAccount(_, sub) {
    const claims = JSON.parse(readFileSync(accountsFile, 'utf8'))[sub];
    return claims && { accountId: sub, claims: () => ({ ...claims, sub }) };
  },
});

provider.on('server_error', (_, error) => console.error(error));
provider.listen(Number(port), '127.0.0.1');
