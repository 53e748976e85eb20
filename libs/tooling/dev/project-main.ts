// The process that `loadProject` starts. It leaves its answer in a file, since a module may print anything.
import { writeFileSync } from "node:fs";
import { messageOf } from "../../platform/error-message.js";
import { readProject, type ProjectRequest } from "./project.js";

const [request = "", answerFile = ""] = process.argv.slice(2);
const answer = await readProject(JSON.parse(request) as ProjectRequest).then(
  (project) => ({ project }),
  (error: unknown) => ({ error: messageOf(error) }),
);
writeFileSync(answerFile, JSON.stringify(answer));
process.exit();
