import java.io.File;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.util.List;
import residuum.ApiClient;
import residuum.ApiException;
import residuum.api.*;
import residuum.model.*;

/** An upload, a solve and an interpolation through what openapi-generator generates. */
public class Flow {
  static File raw(double... values) throws IOException {
    var bytes = ByteBuffer.allocate(8 * values.length).order(ByteOrder.LITTLE_ENDIAN);
    bytes.asDoubleBuffer().put(values);
    return Files.write(new File("body").toPath(), bytes.array()).toFile();
  }

  /** The numbers of npy are at its end. */
  static void check(File npy, double... expected) throws IOException {
    var bytes = ByteBuffer.wrap(Files.readAllBytes(npy.toPath())).order(ByteOrder.LITTLE_ENDIAN);
    bytes.position(bytes.limit() - 8 * expected.length);
    for (double value : expected) {
      assert Math.abs(bytes.getDouble() - value) < 1e-9;
    }
  }

  public static void main(String[] arguments) throws Exception {
    var client = new ApiClient();
    client.setBasePath(arguments[0]);
    client.setBearerToken(arguments[1]);
    var sessions = new SessionsApi(client);
    var arrays = new ArraysApi(client);
    var solving = new SolvingApi(client);
    var splines = new SplinesApi(client);
    String id = sessions.createSession(new SessionRequest()).getId();

    var b = arrays.putArrayFile(id, "b", raw(1, 4), null, null, FileFormat.RAW, null, "2", null, null, null);
    assert b.getStats().getHostToDevice().getBytes() == 16;
    var dense = List.of(List.of(2, -1), List.of(-1, 2));
    new MatricesApi(client).putMatrix(id, "A", new MatrixRequest().dense(dense), null, null);
    var solved = solving.solve(id, new SolveRequest().matrix("A").b("b").out("x"));
    assert solved.getStatus() == SolveStatus.CONVERGED;
    File x = arrays.getArrayFile(id, "x", null, null, null, null, null, null, null, null);
    check(x, 2, 3);
    check(solving.solveFile(id, "A", x, null, null, null, null, null, null, null, null, null, null, null), 7 / 3.0, 8 / 3.0);

    List<Object> axes = List.of(List.of(0, 1, 2, 3));
    var cubes = List.of(0, 1, 8, 27);
    var request = new InterpolateRequest().values(cubes).axes(axes).points(List.of(1.5));
    var values = (List<?>) splines.interpolate(id, request).getValues();
    assert Math.abs((Double) values.get(0) - 3.375) < 1e-9;
    splines.fit(id, new FitRequest().values(cubes).axes(axes).degree(List.of(1)).out("s"));
    check(splines.evaluateFile(id, "s", x, null, Outside.CLAMP, null, null), 8, 27);

    var dot = new DotStep().op(DotStep.OpEnum.DOT).x("b").y("b");
    var run = new RunsApi(client).run(id, new RunRequest().addStepsItem(dot));
    assert run.getResults().get(0).getValues().equals(17.0);
    try {
      sessions.getEntry(id, "absent", null, null);
      assert false;
    } catch (ApiException error) {
      var problem = client.getObjectMapper().readValue(error.getResponseBody(), Problem.class);
      assert problem.getCode() == ErrorCode.NOT_PRESENT;
    }
    sessions.deleteSession(id);
  }
}
